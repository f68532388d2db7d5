"""Opens an HTML change report in Chromium, runs each search, and prints the page's state as JSON.

Usage: read_report.py CHROMIUM PAGE [SEARCH...]
"""

import json
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright


def main() -> None:
    chromium_path, report_path, *search_terms = sys.argv[1:]
    request_urls: list[str] = []
    console_messages: list[str] = []
    search_results: list[list[list[str]]] = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_path).new_page(offline=True)
        page.on("request", lambda request: request_urls.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.on("pageerror", lambda error: console_messages.append(error.message))
        page.goto(Path(report_path).resolve().as_uri())
        page_state = {
            "title": page.title(),
            "totals": [text.strip() for text in page.locator(".totals li").all_text_contents()],
            "bar_count": page.locator("svg:visible").count(),
            "changed_cells": page.locator(".changed").all_text_contents(),
        }
        for search_term in search_terms:
            page.get_by_role("searchbox").fill(search_term)
            rows = page.locator("section tbody tr:visible").all()
            search_results.append([row.locator("th, td").all_text_contents() for row in rows])
    page_state["request_count"] = len(request_urls)
    page_state["console_messages"] = console_messages
    page_state["search_results"] = search_results
    print(json.dumps(page_state))


if __name__ == "__main__":
    main()
