"""Command line of the benchmark. Each module of this package that defines `run_suite(benchmark)` is a suite."""

import argparse
import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path

from .harness import Benchmark


def discover_suites() -> dict[str, Callable[[Benchmark], None]]:
    suites = {}
    for module_info in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module_info.name == "__main__":
            continue
        module = importlib.import_module(f"{__package__}.{module_info.name}")
        if hasattr(module, "run_suite"):
            suites[module_info.name] = module.run_suite
    return suites


def main() -> None:
    suites = discover_suites()
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(suites)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor (default: 1)")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each command (default: 3)")
    parser.add_argument("--only", default="", help="run only the comparisons whose title contains this text")
    arguments = parser.parse_args()
    if unknown_suites := set(arguments.suites) - set(suites):
        parser.error(f"unknown suite: {', '.join(sorted(unknown_suites))}")

    benchmark = Benchmark(arguments.scale, arguments.rounds, arguments.only)
    for name in arguments.suites or suites:
        suites[name](benchmark)


main()
