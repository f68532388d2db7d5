//! `similar-tables` is an export of `order_line` from a database that also has `OrderLine`. One value has 18 MB.

use ibb::testing::{bundle::Manifest, schema::QualifiedName};

use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, get_repository_path, tests},
};

fn bundle_with_similar_tables_and_large_value_imports() {
    let path = get_repository_path("fixtures/bundles/format-1/similar-tables");
    let manifest = Manifest::parse(&std::fs::read(path.join("manifest.json")).unwrap()).unwrap();
    assert_eq!(manifest.similar_tables, [QualifiedName::without_schema("OrderLine")]);
    let target = TestDatabase::new(Engine::Sqlite);
    TestDirectory::new()
        .run_ibb(&["import", path.to_str().unwrap(), &target.url, "--create", "--verify"])
        .assert_success();
    assert_eq!(
        target.query_rows("SELECT id, length(body), trim(body, 'a') FROM order_line"),
        ["1|NULL|NULL", "2|18000000|"]
    );
}

tests![bundle_with_similar_tables_and_large_value_imports];
