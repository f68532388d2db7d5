//! A bundle in S3, Azure or Google Cloud Storage. Parts are transferred from and to memory, without local files.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    Error, ObjectStore, ObjectStoreExt, PutMode, PutResult, RetryError, UpdateVersion,
    client::{HttpError, HttpErrorKind},
    path::Path,
};
use tokio::runtime::{self, Runtime};

use super::{ExportLock, PUBLISH_CONFLICT_MESSAGE, Store, check_size};
use crate::error::{Classify, DatabaseError, DatabaseErrorKind, ErrorKind, bail, ensure, error};

/// Each URL scheme, and the prefix of the environment variables that configure it.
const SCHEMES: [(&str, &str); 3] = [("s3", "AWS_"), ("az", "AZURE_"), ("gs", "GOOGLE_")];
/// Plain HTTP is used only if a configured endpoint specifies it. The library's default timeout of 30 seconds is too
/// short for a part on a slow network.
const DEFAULTS: [(&str, &str); 2] = [("allow_http", "true"), ("timeout", "10m")];
/// Well within the 3 minutes for which the library retries a request.
const DEFAULT_READ_TIMEOUT: &str = "30s";
const UPLOAD_ATTEMPTS: usize = 3;
/// The bytes per second below which an upload counts as stalled: before the first timeout, and after it.
const MIN_UPLOAD_RATE: f64 = 256e3;
const MIN_UPLOAD_RATE_AFTER_TIMEOUT: f64 = 16e3;

pub struct CloudStore {
    store: Box<dyn ObjectStore>,
    /// Has no read timeout, which the HTTP client would apply to the whole time that a body takes to send.
    upload_store: Box<dyn ObjectStore>,
    read_timeout: Duration,
    has_upload_timed_out: AtomicBool,
    prefix: Path,
    runtime: Runtime,
}

impl CloudStore {
    pub fn from_url(url: &str) -> Result<Self> {
        let (scheme, suffix) = url.split_once("://").unwrap_or_default();
        let Some((_, variable_prefix)) = SCHEMES.iter().find(|(known_scheme, _)| *known_scheme == scheme) else {
            bail!(InvalidConnectionString, "a bundle's URL must begin with s3://, az:// or gs://");
        };
        ensure!(
            !suffix.contains(['@', '?']),
            InvalidConnectionString,
            "a bundle's URL takes no keys or options";
            hint = format!("set the {variable_prefix}… variables")
        );
        let (bucket, prefix) = suffix.split_once('/').unwrap_or((suffix, ""));
        let is_bucket = !bucket.is_empty() && bucket.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
        ensure!(is_bucket, InvalidConnectionString, "a bundle's URL has the form {scheme}://bucket/prefix");
        let mut settings: Vec<_> = DEFAULTS.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let environment =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        settings.extend(environment.filter(|(name, _)| name.starts_with(variable_prefix)));
        let timeout_variable = format!("{variable_prefix}READ_TIMEOUT");
        let timeout_setting = settings.extract_if(.., |(name, _)| name.eq_ignore_ascii_case(&timeout_variable)).last();
        let timeout_text = timeout_setting.map_or(DEFAULT_READ_TIMEOUT.to_owned(), |(_, value)| value);
        let read_timeout = humantime::parse_duration(&timeout_text)
            .with_context_as(ErrorKind::InvalidOption, || {
                format!("{timeout_variable} is not a duration such as 30s")
            })?;
        let bucket_url = format!("{scheme}://{bucket}").parse()?;
        let build_store = |settings: Vec<(String, String)>| {
            let built = object_store::parse_url_opts(&bucket_url, settings).map_err(convert_error);
            built.map(|(store, _)| store).with_context_as(ErrorKind::InvalidOption, || {
                format!("the {variable_prefix}… variables are not usable")
            })
        };
        let upload_store = build_store(settings.clone())?;
        settings.push(("read_timeout".to_owned(), timeout_text));
        Ok(Self {
            store: build_store(settings)?,
            upload_store,
            read_timeout,
            has_upload_timed_out: AtomicBool::new(false),
            prefix: Path::parse(prefix)
                .context_as(ErrorKind::InvalidConnectionString, "the prefix in the bundle's URL is not valid")?,
            runtime: runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }

    fn build_key(&self, path: &str) -> Path {
        self.prefix.parts().chain(Path::from(path).parts()).collect()
    }

    /// Runs `request` on a separate thread, because the caller may be inside a database driver's runtime.
    fn block_on<T: Send>(&self, request: impl Future<Output = T> + Send) -> Result<T> {
        let finished = std::thread::scope(|scope| scope.spawn(|| self.runtime.block_on(request)).join());
        finished.map_err(|_| {
            error!(
                InvalidOption,
                "the request to the object store could not be made";
                hint = "check its environment variables"
            )
        })
    }

    /// Retries the upload if it exceeds a timeout that grows with the size of `content`.
    fn upload(&self, path: &str, content: &Bytes, mode: &PutMode) -> Result<object_store::Result<PutResult>> {
        let key = self.build_key(path);
        for _ in 0..UPLOAD_ATTEMPTS {
            let rate =
                if self.has_upload_timed_out.load(Relaxed) { MIN_UPLOAD_RATE_AFTER_TIMEOUT } else { MIN_UPLOAD_RATE };
            let timeout = self.read_timeout.saturating_add(Duration::from_secs_f64(content.len() as f64 / rate));
            let request = self.upload_store.put_opts(&key, content.clone().into(), mode.clone().into());
            match self.block_on(async { tokio::time::timeout(timeout, request).await })? {
                Ok(response) => return Ok(response),
                Err(_) => self.has_upload_timed_out.store(true, Relaxed),
            }
        }
        Err(DatabaseError::build_error(
            DatabaseErrorKind::Transient,
            format!(
                "the upload timed out {UPLOAD_ATTEMPTS} times: the object store does not respond, or keeps failing"
            ),
        ))
    }

    async fn download(&self, path: &str, max_bytes: u64) -> Result<Option<(Bytes, UpdateVersion)>> {
        let object = match self.store.get(&self.build_key(path)).await {
            Err(Error::NotFound { .. }) => return Ok(None),
            result => result.map_err(convert_error)?,
        };
        check_size(object.meta.size, max_bytes)?;
        let version = UpdateVersion { e_tag: object.meta.e_tag.clone(), version: object.meta.version.clone() };
        Ok(Some((object.bytes().await.map_err(convert_error)?, version)))
    }
}

impl Store for CloudStore {
    fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Bytes>> {
        Ok(self.block_on(self.download(path, max_bytes))??.map(|(content, _)| content))
    }

    fn list_names(&self, directory: &str) -> Result<Vec<String>> {
        let listing =
            self.block_on(self.store.list_with_delimiter(Some(&self.build_key(directory))))?.map_err(convert_error)?;
        let keys = listing.common_prefixes.iter().chain(listing.objects.iter().map(|object| &object.location));
        // Web consoles represent a directory as an empty object with the directory's key.
        let child_keys = keys.filter(|key| **key != self.build_key(directory));
        Ok(child_keys.filter_map(Path::filename).map(str::to_owned).collect())
    }

    fn list_files(&self, directory: &str) -> Result<Vec<String>> {
        let listing: Vec<_> =
            self.block_on(self.store.list(Some(&self.build_key(directory))).try_collect())?.map_err(convert_error)?;
        let relative = listing.iter().filter_map(|object| object.location.prefix_match(&self.prefix));
        Ok(relative.map(|parts| Path::from_iter(parts).into()).collect())
    }

    fn put(&self, path: &str, content: Bytes) -> Result<()> {
        let uploaded =
            self.upload(path, &content, &PutMode::Overwrite).and_then(|response| response.map_err(convert_error));
        uploaded.map(drop).with_context(|| format!("cannot write {path}"))
    }

    fn publish(&self, path: &str, content: Bytes, expected_hash: Option<blake3::Hash>) -> Result<()> {
        let (current_content, version) = self.block_on(self.download(path, u64::MAX))??.unzip();
        ensure!(
            current_content.as_deref().map(blake3::hash) == expected_hash,
            ConcurrentChange,
            "{}",
            PUBLISH_CONFLICT_MESSAGE
        );
        let mode = version.map_or(PutMode::Create, PutMode::Update);
        match self.upload(path, &content, &mode)? {
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => {
                // If a response was lost, the retry conflicts with the write of the first request.
                ensure!(self.get(path, u64::MAX)? == Some(content), ConcurrentChange, "{}", PUBLISH_CONFLICT_MESSAGE);
                Ok(())
            }
            result => result.map(drop).map_err(convert_error),
        }
    }

    fn remove(&self, paths: &[String]) -> Result<()> {
        let keys: Vec<_> = paths.iter().map(|path| Ok(self.build_key(path))).collect();
        let results: Vec<_> = self.block_on(self.store.delete_stream(stream::iter(keys).boxed()).collect())?;
        let mut failures = results.into_iter().filter_map(Result::err);
        failures
            .find(|error| !matches!(error, Error::NotFound { .. }))
            .map_or(Ok(()), |error| Err(convert_error(error)))
    }

    fn lock(&self) -> Result<Option<ExportLock>> {
        Ok(None)
    }
}

/// Classifies `error`, and flattens its chain: each library message repeats its causes, except the root cause.
fn convert_error(error: Error) -> anyhow::Error {
    let kind = match error {
        Error::NotFound { .. } => ErrorKind::NotFound,
        Error::PermissionDenied { .. } => ErrorKind::PermissionDenied,
        Error::Unauthenticated { .. } => ErrorKind::AuthenticationFailed,
        _ => ErrorKind::IoError,
    };
    let error = anyhow::Error::new(error);
    let text = error.to_string();
    let cause = error.root_cause().to_string();
    let message = redact_response_body(&if text.contains(&cause) { text } else { format!("{text}: {cause}") });
    if error.chain().any(is_transient) {
        DatabaseError::build_error(DatabaseErrorKind::Transient, message)
    } else {
        crate::error::Diagnostic::new(kind, message).into()
    }
}

/// Whether `cause` is a network failure, a server error or throttling that persisted through the library's retries.
fn is_transient(cause: &(dyn std::error::Error + 'static)) -> bool {
    let status = cause.downcast_ref::<RetryError>().and_then(RetryError::status);
    status.is_some_and(|status| matches!(status.as_u16(), 408 | 429 | 500 | 502..=504))
        || cause.downcast_ref::<HttpError>().is_some_and(|error| error.kind() != HttpErrorKind::InvalidRequest)
}

/// Keeps only the error code of an XML response. The body can echo the request, including its session token.
fn redact_response_body(text: &str) -> String {
    let Some((prefix, body)) = text.split_once('<') else { return text.to_owned() };
    let code = body.split_once("<Code>").and_then(|(_, suffix)| suffix.split('<').next());
    format!("{prefix}{}", code.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn redaction_keeps_error_code_and_removes_echoed_request() {
        let response = "403 Forbidden: <?xml version=\"1.0\"?>\n<Error><Code>SignatureDoesNotMatch</Code>\
            <CanonicalRequest>x-amz-security-token:secret</CanonicalRequest></Error>";
        assert_eq!(super::redact_response_body(response), "403 Forbidden: SignatureDoesNotMatch");
    }
}
