//! Each engine's rules for where a comment, a string or a quoted name ends.

/// The default is what all engines share.
#[derive(Clone, Copy, Debug, Default)]
pub struct Syntax {
    /// `[name]`
    pub bracket_quotes: bool,
    /// Inside brackets, `]]` stands for `]`.
    pub doubled_brackets: bool,
    /// A name between backticks.
    pub backtick_quotes: bool,
    /// `/* /* */ */` is one comment.
    pub nested_comments: bool,
    /// A carriage return ends a `--` comment, as a line feed does.
    pub carriage_return_ends_comment: bool,
    /// `E'\''`
    pub escape_strings: bool,
    /// `$tag$…$tag$`
    pub dollar_quotes: bool,
    /// `q'[…]'`
    pub alternative_quotes: bool,
}

/// The shared rules, in which square brackets and backticks quote names if `bracket_quotes` is set.
impl From<bool> for Syntax {
    fn from(bracket_quotes: bool) -> Self {
        Self { bracket_quotes, doubled_brackets: true, backtick_quotes: bracket_quotes, ..Self::default() }
    }
}
