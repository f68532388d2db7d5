//! The statements that create a staging database and swap it with the live one.

use ibb::testing::engine::{ConnectOptions, DatabaseSwap, connection_string};
use serde_json::json;

use super::{
    mock_server::MockServer,
    parser::{assert_contains, assert_not_contains, assert_parses},
};
use crate::support::tests;

/// Values of `EngineEdition`.
pub const ENTERPRISE_EDITION: u8 = 3;
const AZURE_EDITION: u8 = 5;

pub fn start_swap_server(edition: u8) -> (MockServer, Box<dyn DatabaseSwap>) {
    let server = MockServer::start();
    server.add_result_set("CAST(SERVERPROPERTY('EngineEdition')", json!([{ "edition": edition }]));
    server.add_result_set("IS_SRVROLEMEMBER", json!([{ "member": 1 }]));
    server.add_result_set("SUSER_SNAME(owner_sid)", json!([{ "owner": "app" }]));
    server.add_result_set("sys.database_files", json!([{ "name": "shop", "physical_name": "/data/shop.mdf" }]));
    server.edit_views(|views| views["staging"] = json!([{ "user_access": 0, "may_alter": 0, "login_name": "me" }]));
    let database_swap =
        connection_string::open(&server.get_url()).unwrap().open_swap(ConnectOptions::default()).unwrap();
    (server, database_swap)
}

fn swap_always_restores_multi_user_access() {
    let (server, mut database_swap) = start_swap_server(ENTERPRISE_EDITION);
    assert!(database_swap.try_advisory_lock().unwrap());
    database_swap.create_staging_database().and_then(|()| database_swap.list_object_definitions()).unwrap();
    assert_contains(&database_swap.check_preconditions().unwrap(), &["dbcreator ADD MEMBER [me]"]);
    assert_contains(
        &server.get_batches(),
        &[
            "WITH COPY_ONLY",
            "RESTORE DATABASE [shop_load]",
            "TO N'/data/shop_",
            "DATABASE::[shop_load] TO [app]",
            "xp_delete_file",
        ],
    );
    let list_alter_statements = |start_index: usize| -> Vec<_> {
        server.get_batches()[start_index..]
            .iter()
            .filter_map(|sql| sql.strip_prefix("ALTER DATABASE ").map(str::to_owned))
            .collect()
    };
    database_swap.block_connections().and_then(|()| database_swap.swap_databases()).unwrap();
    let expected = [
        "[shop_load] SET SINGLE_USER WITH ROLLBACK IMMEDIATE",
        "[shop] SET SINGLE_USER WITH ROLLBACK IMMEDIATE",
        "[shop_load] MODIFY NAME = [shop_ibb_aside]",
        "[shop] MODIFY NAME = [shop_load]",
        "[shop_ibb_aside] MODIFY NAME = [shop]",
        "[shop] SET MULTI_USER",
        "[shop_load] SET MULTI_USER",
    ];
    assert_eq!(list_alter_statements(0), expected);

    // The state after a kill that follows the first rename, with a reader holding the single-user connection.
    let batch_count = server.get_batches().len();
    server.edit_views(|views| views["staging"] = json!([{ "user_access": 1 }]));
    server.edit_views(|views| views["sessions"] = json!([{ "session_id": 57 }]));
    assert!(database_swap.recover_interrupted_swap().unwrap());
    assert_eq!(
        list_alter_statements(batch_count),
        ["[shop_ibb_aside] MODIFY NAME = [shop_load]", expected[5], expected[6]]
    );
    assert_contains(&server.get_batches(), &["KILL 57", "sys.dm_tran_locks"]);
    assert_parses("2012", &server.get_batches());
}

fn reports_mirroring_owner_and_restoring_staging_database() {
    let (server, mut database_swap) = start_swap_server(ENTERPRISE_EDITION);
    server.edit_views(|views| {
        views["mirrors"] = json!([{ "mirroring_role": 1 }]);
        views["the owner of"] = json!([{ "what": "the database" }]);
        views["staging"] = json!([{ "state": 1, "state_desc": "RESTORING" }]);
    });
    assert_contains(&database_swap.check_preconditions().unwrap(), &["it is mirrored"]);
    assert_contains(
        &Vec::from_iter(database_swap.list_object_definitions().unwrap()[0].clone()),
        &["the owner of the database"],
    );
    assert_contains(
        &[database_swap.find_staging_database().err().unwrap().to_string()],
        &["RESTORING", "DROP DATABASE [shop_load]"],
    );
}

fn azure_swap_kills_sessions_from_within_database() {
    let (server, mut database_swap) = start_swap_server(AZURE_EDITION);
    server.edit_views(|views| views["sessions"] = json!([{ "session_id": 57 }]));
    database_swap
        .create_staging_database()
        .and_then(|()| database_swap.list_object_definitions())
        .and_then(|_| database_swap.check_preconditions())
        .unwrap();
    let batch_count = server.get_batches().len();
    database_swap.block_connections().and_then(|()| database_swap.swap_databases()).unwrap();
    assert_contains(&server.get_batches()[batch_count..][..1], &["SET LOCK_TIMEOUT"]);
    assert_contains(
        &server.get_batches(),
        &["[shop_load] AS COPY OF [shop]", "KILL 57", "[shop_ibb_aside] MODIFY NAME = [shop]"],
    );
    assert_contains(&server.get_batches(), &["IF OBJECT_ID(N'sys.database_mirroring') IS NOT NULL"]);
    assert_not_contains(&server.get_batches(), &["SINGLE_USER", "BACKUP", "sid)"]);
    assert_parses("2012", &server.get_batches());
}

tests![
    swap_always_restores_multi_user_access,
    reports_mirroring_owner_and_restoring_staging_database,
    azure_swap_kills_sessions_from_within_database,
];
