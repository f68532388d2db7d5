//! Definitions, sequences and identities that the login cannot read.

use serde_json::{Value, json};

use crate::{
    mssql::{
        mock_server::{MockServer, encode_done, encode_metadata},
        parser::{assert_contains, assert_not_contains, assert_parses},
        statements::plan_replace,
    },
    servers::connect,
    support::{TestDirectory, tests},
};

fn hide_definitions(views: &mut Value) {
    for view in ["defaults", "computed", "checks"] {
        views[view].as_array_mut().unwrap().iter_mut().for_each(|row| row["definition"] = Value::Null);
    }
    views["indexes"][4]["filter_definition"] = Value::Null;
    views["columns"][7]["default_object_id"] = 31.into();
}

fn hidden_definitions_stop_an_export_and_a_replace() {
    let server = MockServer::start();
    server.edit_views(hide_definitions);
    let grant = "GRANT VIEW DEFINITION ON [dbo].[Orders] TO [me]";
    let url = format!("{}&allow_row_security=true", server.get_url());

    let expected = [grant, "check CK_Total", "filter of index IX_Large", "formula of Tax", "default DF__1"];
    TestDirectory::new()
        .run_ibb(&["export", &url, "bundle", "--table", "Orders"])
        .assert_failure("permission_denied", &expected);
    assert_contains(&plan_replace(&server, false).0.problems, &[grant]);
}

fn allowed_hidden_definitions_are_listed_as_not_created() {
    let server = MockServer::start();
    server.edit_views(hide_definitions);
    server.add_reply(" AS [Orders]", [encode_metadata(&[("column", &[0x26, 4][..]); 5]), encode_done(0)].concat());
    let url = format!("{}&allow_hidden_definitions=true", server.get_url());
    let directory = TestDirectory::new();
    directory
        .run_ibb(&["export", &url, "bundle", "--table", "Orders"])
        .assert_exit_code(0, &["omitted check CK_Total"]);

    let output = directory.run_ibb(&["schema", "bundle", "--dialect", "mssql"]);
    output.assert_exit_code(0, &["check CK_Total", "IX_Large", "formula of Tax", "default of Id"]);
    let batches: Vec<_> = output.stdout.split("\nGO").map(str::to_owned).collect();
    assert_contains(&batches, &["CREATE TABLE [dbo].[Orders]"]);
    assert_not_contains(&batches, &["()"]);
    assert_parses("2022", &[output.stdout]);
}

fn unreadable_sequence_or_identity_stops_an_export() {
    let server = MockServer::start();
    server.edit_views(|views| views["sequences"] = json!([]));
    let url = format!("{}&allow_hidden_definitions=true", server.get_url());
    let directory = TestDirectory::new();
    directory
        .run_ibb(&["export", &url, "bundle", "--table", "Orders"])
        .assert_failure("permission_denied", &["GRANT VIEW DEFINITION ON [dbo].[OrderIds] TO [me]"]);

    for identities in [json!([]), json!([{ "object_id": 1, "last_value": null, "present": null }])] {
        server.edit_views(|views| views["identities"] = identities);
        let output = directory.run_ibb(&["export", &url, "bundle", "--table", "Customer"]);
        output.assert_failure(
            "permission_denied",
            &["identity value of dbo.Customer.Id", "GRANT VIEW DEFINITION ON [dbo].[Customer]"],
        );
        assert!(!output.stderr.contains("OrderIds"), "no selected table uses it: {}", output.stderr);
    }
}

fn sequence_is_linked_for_every_default_syntax() {
    let defaults = [
        ("(NEXT VALUE FOR [orderids])", true),
        ("(NEXT VALUE FOR [shop].[dbo].[OrderIds])", true),
        ("((NEXT VALUE FOR [dbo].[Other])+(NEXT VALUE FOR [DBO].[OrderIds]))", false),
    ];
    for (default, is_identity) in defaults {
        let server = MockServer::start();
        server.edit_views(|views| views["defaults"][1]["definition"] = default.into());
        let catalog = connect(&server.get_url()).read_catalog().unwrap();
        let [user] = catalog.sequences[0].used_by.as_slice() else { panic!("{default} is not linked") };
        assert_eq!(catalog.find_table(user).unwrap().columns[0].identity.is_some(), is_identity, "{default}");
    }
}

tests![
    hidden_definitions_stop_an_export_and_a_replace,
    allowed_hidden_definitions_are_listed_as_not_created,
    unreadable_sequence_or_identity_stops_an_export,
    sequence_is_linked_for_every_default_syntax,
];
