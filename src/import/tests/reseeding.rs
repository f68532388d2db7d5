//! The next value that identity columns and sequences get.

use super::{Scenario, build_name, build_table};
use crate::{
    import::{SequenceStart, notes::SharedNotes, sequences::SequenceReseeder},
    schema::{Identity, IdentityKind, Sequence, SequenceState},
};

fn build_state(next: i128) -> SequenceState {
    SequenceState { next: Some(next), ..SequenceState::default() }
}

fn build_identity_scenario(source_next: i128, target_next: i128) -> Scenario {
    let build_orders = |next| {
        let mut table = build_table("orders", &[]);
        table.columns[0].identity =
            Some(Identity { kind: IdentityKind::ByDefault, sequence_state: build_state(next), sequence: None });
        table
    };
    let scenario = Scenario::new(&[build_orders(source_next)]);
    scenario.database.lock().catalog.tables = vec![build_orders(target_next)];
    scenario
}

/// Returns the statements that ran, and the number of notes.
fn reseed(scenario: &Scenario, is_reloaded: bool) -> (Vec<String>, usize) {
    let schema_mapping = scenario.map_schema();
    let notes = SharedNotes::default();
    let reseeder =
        SequenceReseeder::new(&scenario.manifest, &scenario.options, &schema_mapping, notes.clone()).unwrap();
    let table_mappings = Vec::from_iter(&schema_mapping.table_mappings);
    reseeder.reseed_tables(&mut *scenario.connect(), &table_mappings, is_reloaded).unwrap();
    (std::mem::take(&mut scenario.database.lock().committed_statements), notes.take().len())
}

#[test]
fn a_reloaded_identity_is_rewound_to_the_sources_value() {
    assert_eq!(reseed(&build_identity_scenario(10, 500), true).0, ["RESEED orders 10"]);
}

#[test]
fn an_identity_with_remaining_rows_only_advances() {
    let scenario = build_identity_scenario(10, 500);
    scenario.database.lock().query_results.extend([vec![Some("700".into())], vec![Some("20".into())]]);
    assert_eq!(reseed(&scenario, false).0, ["RESEED orders 701"]);
    assert!(reseed(&scenario, false).0.is_empty());
}

#[test]
fn a_sequence_that_others_may_use_is_rewound_only_by_a_rule() {
    let mut scenario = Scenario::new(&[build_table("orders", &[])]);
    let build_sequence =
        |next| Sequence { name: build_name("numbers"), state: build_state(next), ..Sequence::default() };
    scenario.manifest.sequences.push(build_sequence(10));
    scenario.database.lock().catalog.sequences.push(build_sequence(500));
    assert_eq!(reseed(&scenario, true), (Vec::new(), 1));
    scenario.options.settings.sequences.insert("numbers".into(), SequenceStart::Value(42));
    assert_eq!(reseed(&scenario, true), (vec!["RESEED numbers 42".into()], 0));
}
