//! Seeded random sequences of source states, in which primary keys, unique values and foreign keys all change.

use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};

use super::Scenario;
use crate::{
    servers::{Engine, TestDatabase},
    support::engine_tests,
};

const SCHEMA: &str = "
    CREATE TABLE users (id INTEGER NOT NULL PRIMARY KEY, email VARCHAR(12) NOT NULL UNIQUE, boss INTEGER REFERENCES users (id));
    CREATE TABLE items (who INTEGER NOT NULL REFERENCES users (id) ON DELETE CASCADE, code VARCHAR(3) NOT NULL,
        seat INTEGER NOT NULL UNIQUE, PRIMARY KEY (who, code));
    CREATE TABLE events (who INTEGER REFERENCES users (id), note VARCHAR(3))";
const TABLES: [(&str, &str); 3] = [("users", "id, email, boss"), ("items", "who, code, seat"), ("events", "who, note")];
const ROUND_COUNT: u32 = 6;

/// Generates the statements that replace the source's rows with a new random state.
fn generate_state_sql(rng: &mut StdRng) -> String {
    let users: Vec<u32> = (1..=9).filter(|&id| id == 1 || rng.random_bool(0.7)).collect();
    let choose_user = |rng: &mut StdRng| {
        let user = users.choose(rng).unwrap();
        if rng.random_bool(0.6) { user.to_string() } else { "NULL".to_owned() }
    };
    let partly_shuffled = |rng: &mut StdRng| {
        let mut values: Vec<_> = (0..30).collect();
        values[..rng.random_range(0..12)].shuffle(rng);
        values
    };
    let emails = partly_shuffled(rng);
    let seats = partly_shuffled(rng);
    let mut statements: Vec<_> = TABLES.iter().map(|(table, _)| format!("DELETE FROM {table}")).collect();
    for &id in &users {
        let manager_id = if id % 3 == 0 { "NULL".into() } else { choose_user(rng) };
        statements.push(format!("INSERT INTO users VALUES ({id}, 'e{}', {manager_id})", emails[id as usize]));
        for line in (0..2).filter(|_| rng.random_bool(0.7)) {
            statements.push(format!("INSERT INTO items VALUES ({id}, 'c{line}', {})", seats[id as usize * 2 + line]));
        }
    }
    for _ in 0..rng.random_range(0..14) {
        let user_id = if rng.random_bool(0.5) { "1".into() } else { choose_user(rng) };
        statements
            .push(format!("INSERT INTO events VALUES ({user_id}, {})", ["'x'", "'X'", "NULL"].choose(rng).unwrap()));
    }
    format!("BEGIN;\n{};\nCOMMIT", statements.join(";\n"))
}

fn sync_makes_target_equal_to_random_bundle(engine: Engine) {
    let scenario = Scenario::new(engine, SCHEMA);
    let mut rng = StdRng::seed_from_u64(1 + engine as u64);
    for _ in 0..ROUND_COUNT {
        scenario
            .import_bundle(&scenario.export_bundle(&generate_state_sql(&mut rng)), &["--mode", "sync"])
            .assert_success();
        scenario.assert_tables_equal(&TABLES.map(|(table, _)| table));
    }
}

fn delta_makes_target_equal_to_random_bundle(engine: Engine) {
    let scenario = Scenario::new(engine, SCHEMA);
    let mut rng = StdRng::seed_from_u64(11 + engine as u64);
    let mut old = scenario.export_bundle("");
    for round in 0..ROUND_COUNT {
        let new = scenario.export_bundle(&generate_state_sql(&mut rng));
        let delta = format!("delta{round}");
        scenario.write_delta(&old, &new, &delta, if round % 3 == 2 { &["--old-values"] } else { &[] }).assert_success();
        scenario.import_bundle(&delta, &[]).assert_success();
        scenario.assert_tables_equal(&TABLES.map(|(table, _)| table));
        old = new;
    }
}

fn history_reproduces_state_as_of_each_run(engine: Engine) {
    let scenario = Scenario::with_target(TestDatabase::new(engine), SCHEMA);
    let mut rng = StdRng::seed_from_u64(21 + engine as u64);
    let run = |day| {
        scenario.import_history(&scenario.export_bundle(&generate_state_sql(&mut rng)), day).assert_success();
        (day, TABLES.map(|(table, _)| scenario.source.read_rows(table)))
    };
    for (day, state) in Vec::from_iter((1..=ROUND_COUNT).map(run)) {
        assert_eq!(TABLES.map(|(table, columns)| scenario.query_as_of(day, table, columns)), state, "day {day}");
    }
}

engine_tests![
    sync_makes_target_equal_to_random_bundle,
    delta_makes_target_equal_to_random_bundle,
    history_reproduces_state_as_of_each_run,
];
