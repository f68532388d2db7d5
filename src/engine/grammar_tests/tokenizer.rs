//! Tokenizing under the engines' own rules.

use proptest::prelude::*;

use crate::{
    engine::{DIALECTS, dialect},
    sql::{Syntax, tokenizer::tokenize},
};

#[test]
fn tokens_end_where_the_server_ends_them() {
    for (engine, sql, expected) in [
        ("postgres", r"x'\' a", &["x", r"'\'", "a"][..]),
        ("postgres", "||/* ' */#-- '\ra", &["|", "|", "/* ' */", "#", "-- '", "a"]),
        ("postgres", r"E'\xC3\xA9\'' a", &[r"E'\xC3\xA9\''", "a"]),
        ("postgres", "E'a'\n'\\'' 'b'", &["E'a'\n'\\''", "'b'"]),
        ("postgres", "$1$ $é$\n'$é$ a", &["$", "1", "$", "$é$\n'$é$", "a"]),
        ("mssql", "[a]]] -- \rb", &["[a]]]", "-- \rb"]),
        ("sqlite", "[a]] (b)._c", &["[a]", "]", "(", "b", ")", ".", "_c"]),
        ("oracle", "nq'[it's]' /* /* */ a", &["nq'[it's]'", "/* /* */", "a"]),
    ] {
        let tokens = tokenize(sql, dialect(engine).unwrap().get_lexical_syntax()).unwrap();
        assert_eq!(Vec::from_iter(tokens.iter().map(|token| token.text)), expected, "{engine}");
    }
}

#[test]
fn rejects_dollar_quote_with_unsupported_tag() {
    assert!(tokenize("$€$ a $€$", Syntax { dollar_quotes: true, ..Syntax::default() }).is_err());
}

proptest! {
    #[test]
    fn tokens_cover_all_text_except_white_space(sql in r#"[-/*'"`\[\]$\\eqnx1é€ \r\n]{0,60}"#) {
        for dialect in DIALECTS {
            let Ok(tokens) = tokenize(&sql, dialect.get_lexical_syntax()) else { continue };
            let mut offset = 0;
            for token in tokens {
                prop_assert_eq!(sql[offset..token.start].trim(), "");
                offset = token.get_end_offset();
                prop_assert_eq!(&sql[token.start..offset], token.text);
            }
            prop_assert_eq!(sql[offset..].trim(), "");
        }
    }
}
