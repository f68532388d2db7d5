//! `anyhow`'s macros, with a mandatory [`ErrorKind`](super::ErrorKind).
//!
//! Each takes the kind and `format!`'s arguments, and then any of `; hint = …`, `; table = …` and `; column = …`.

/// Builds a [`Diagnostic`](super::Diagnostic).
macro_rules! diagnostic {
    ($kind:ident, $format:literal $(, $argument:expr)* $(,)? $(; $field:ident = $value:expr)*) => {
        $crate::error::Diagnostic {
            $($field: Some($value.to_string()),)*
            ..$crate::error::Diagnostic::new($crate::error::ErrorKind::$kind, format!($format $(, $argument)*))
        }
    };
}

/// Builds an error.
macro_rules! error {
    ($($argument:tt)+) => {
        anyhow::Error::new($crate::error::diagnostic!($($argument)+))
    };
}

/// Returns an error.
macro_rules! bail {
    ($($argument:tt)+) => {
        return Err($crate::error::error!($($argument)+))
    };
}

/// Returns an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($argument:tt)+) => {
        if !$condition {
            $crate::error::bail!($($argument)+);
        }
    };
}

pub(crate) use bail;
pub(crate) use diagnostic;
pub(crate) use ensure;
pub(crate) use error;
