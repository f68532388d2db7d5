//! The S3 server that `scripts/test` starts. Every client is given its endpoint and keys.

use std::process::Command;

use futures_util::TryStreamExt;
use object_store::{
    ObjectStore, ObjectStoreExt,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};

use crate::{
    servers::generate_unique_name,
    support::{CommandOutput, TestDirectory, require_env},
};

/// The bucket, the key and its secret, as `start_s3` in `scripts/storage.sh` sets them.
const BUCKET: &str = "bundles";
const ACCESS_KEY_ID: &str = "tester";
pub const SECRET_ACCESS_KEY: &str = "not-a-real-secret";

/// A unique S3 prefix, and a local working directory.
pub struct S3Location {
    pub directory: TestDirectory,
    pub url: String,
    endpoint: String,
    prefix: String,
}

impl S3Location {
    pub fn new() -> Self {
        let endpoint = require_env("IBB_TEST_S3_ENDPOINT");
        let prefix = format!("{}/nightly é", generate_unique_name());
        Self { directory: TestDirectory::new(), url: format!("s3://{BUCKET}/{prefix}"), endpoint, prefix }
    }

    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.directory.build_command(arguments);
        std::env::vars()
            .filter(|(name, _)| name.starts_with("AWS_"))
            .for_each(|(name, _)| _ = command.env_remove(name));
        command
            .env("AWS_ENDPOINT_URL", &self.endpoint)
            .env("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID)
            .env("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY);
        command
    }

    pub fn run_ibb(&self, arguments: &[&str]) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command(arguments))
    }

    fn send_request<T>(&self, request: impl AsyncFnOnce(AmazonS3) -> object_store::Result<T>) -> T {
        let client =
            AmazonS3Builder::new().with_endpoint(&self.endpoint).with_allow_http(true).with_bucket_name(BUCKET);
        let client =
            client.with_access_key_id(ACCESS_KEY_ID).with_secret_access_key(SECRET_ACCESS_KEY).build().unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(request(client)).unwrap()
    }

    fn build_key(&self, path: &str) -> Path {
        Path::parse(format!("{}/{path}", self.prefix)).unwrap()
    }

    pub fn list_files(&self) -> Vec<String> {
        let objects: Vec<_> =
            self.send_request(async |client| client.list(Some(&self.build_key(""))).try_collect().await);
        objects.iter().map(|object| object.location.as_ref()[self.prefix.len() + 1..].to_owned()).collect()
    }

    pub fn get_object(&self, path: &str) -> Vec<u8> {
        self.send_request(async |client| client.get(&self.build_key(path)).await?.bytes().await).into()
    }

    pub fn put_object(&self, path: &str, content: Vec<u8>) {
        self.send_request(async |client| client.put(&self.build_key(path), content.into()).await);
    }
}
