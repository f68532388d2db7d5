//! The constraints on a target column's values beyond its logical type, and the reasons why an exact cast can fail.

use std::{fmt, sync::Arc};

use crate::value::{CodePage, OwnedValue, Value};

#[derive(Clone, Debug, Default)]
pub struct ValueConstraints {
    /// Text cannot contain U+0000.
    pub rejects_nul: bool,
    /// Empty text or bytes would be stored as NULL.
    pub rejects_empty: bool,
    /// The column can store NaN. Must also be set for float types.
    pub allows_nan: bool,
    /// The column can store positive and negative infinity. Must also be set for float types.
    pub allows_infinity: bool,
    /// Inclusive bounds, where narrower than the logical type's.
    pub range: Option<(OwnedValue, OwnedValue)>,
    /// A time resolution that is coarser than the type's fractional precision.
    pub time_resolution: Option<TimeResolution>,
    /// The character set; `None` if it covers all of Unicode and measures bytes as UTF-8.
    pub charset: Option<Charset>,
    /// The only values of an enumerated type.
    pub labels: Option<Vec<String>>,
    /// An engine-specific check that runs after all other constraints have passed.
    pub check: Option<ValueCheck>,
    /// A source column of the same type name may hold values that fail `check`, as the database defines the type.
    pub has_user_type: bool,
    /// Text is stored as bytes in no particular encoding, so it need not be valid UTF-8.
    pub accepts_raw_text: bool,
    /// For a column that also stores values outside its declared type.
    pub affinity_fallback: Option<AffinityFallback>,
    /// Values that differ may compare equal, as under a case-insensitive collation.
    pub loose_equality: bool,
    /// Only the server can validate the values.
    pub requires_server_validation: bool,
    /// A native type that preserves what this type would round or truncate, and can be cast to and from it.
    pub wider_type: Option<String>,
    /// Its numbers are stored, and compared, as text.
    pub numbers_as_text: bool,
}

/// Returns the value as it will be read back, or `None` if the column cannot store it without loss.
pub type AffinityFallback = fn(Value, &super::Column) -> Option<OwnedValue>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeResolution {
    /// 1/300 s, shown to the nearest millisecond: .000, .003, .007.
    ThreeHundredth,
    Minute,
}

type ValueCheckFn = dyn Fn(Value) -> Result<(), CastError> + Send + Sync;

#[derive(Clone)]
pub struct ValueCheck(pub Arc<ValueCheckFn>);

impl ValueCheck {
    pub fn new(check: impl Fn(Value) -> Result<(), CastError> + Send + Sync + 'static) -> Self {
        Self(Arc::new(check))
    }
}

impl fmt::Debug for ValueCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ValueCheck")
    }
}

type EncodedLengthFn = dyn Fn(&str) -> Option<usize> + Send + Sync;

/// Returns a string's encoded length in bytes, or `None` if the character set lacks one of its characters.
#[derive(Clone)]
pub struct Charset(pub Arc<EncodedLengthFn>);

impl Charset {
    /// Returns `None` for UTF-8, which covers all of Unicode.
    pub fn from_code_page(code_page: CodePage) -> Option<Self> {
        if code_page.is_utf8() {
            return None;
        }
        Some(Self(Arc::new(move |text| code_page.encode(text).map(|bytes| bytes.len()))))
    }

    pub fn from_encoding(encoding: &'static encoding_rs::Encoding) -> Self {
        Self(Arc::new(move |text| {
            let (bytes, _, unmappable) = encoding.encode(text);
            // Some encoders map similar characters to one code, so only a round trip proves a lossless conversion.
            (!unmappable && encoding.decode_without_bom_handling(&bytes).0 == text).then_some(bytes.len())
        }))
    }
}

impl fmt::Debug for Charset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Charset")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CastError {
    Null,
    TooLow,
    TooHigh,
    Precision,
    Length,
    Charset,
    Nul,
    Empty,
    NotANumber,
    Zone,
    Label,
    /// The cast failed for an element of an array, a composite or a range.
    Element,
    Type,
}

impl CastError {
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Null => "NULL, which the column does not allow",
            Self::TooLow => "below its range",
            Self::TooHigh => "above its range",
            Self::Precision => "more precise than the column can store",
            Self::Length => "too long",
            Self::Charset => "outside its character set",
            Self::Nul => "containing a NUL character",
            Self::Empty => "empty, which the column would store as NULL",
            Self::NotANumber => "NaN",
            Self::Zone => "given with a zone offset that would be lost or assumed",
            Self::Label => "not among its labels",
            Self::Element => "made of elements that would be rounded or truncated",
            Self::Type => "of another type, with no exact conversion",
        }
    }
}
