//! A PostgreSQL login without any privilege.

use super::{TestDatabase, connect, generate_unique_name};
use crate::support::require_env;

/// Declare it before the databases that it has privileges in, so that it is dropped after them.
pub struct Role {
    pub name: String,
}

impl Role {
    pub fn new() -> Self {
        let name = generate_unique_name();
        let mut admin = connect(&require_env("IBB_TEST_POSTGRES_URL"));
        admin.execute(&format!("CREATE ROLE {name} LOGIN PASSWORD 'secret-word'")).unwrap();
        Self { name }
    }

    pub fn build_url(&self, db: &TestDatabase) -> String {
        let mut url = url::Url::parse(&db.url).unwrap();
        url.set_username(&self.name).and(url.set_password(Some("secret-word"))).unwrap();
        url.into()
    }
}

impl Drop for Role {
    fn drop(&mut self) {
        connect(&require_env("IBB_TEST_POSTGRES_URL")).execute(&format!("DROP ROLE {}", self.name)).ok();
    }
}
