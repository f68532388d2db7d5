//! Translates the sequences of new tables, and builds the identity columns that replace them.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::SchemaTranslator;
use crate::{
    error::bail,
    schema::{Column, Identity, IdentityKind, LogicalType, QualifiedName, Sequence, SequenceState},
};

impl SchemaTranslator<'_> {
    /// Builds an identity that uses none of the source's sequences, for an identity or sequence-backed `source` column.
    pub(super) fn build_independent_identity(&mut self, source: &Column) -> Option<Identity> {
        if !source.logical_type.is_exact_number() {
            return None;
        }
        let identity = source.identity.as_ref()?;
        self.replaced_sequences.extend(identity.sequence.clone());
        let kind = if identity.kind == IdentityKind::Always { IdentityKind::Always } else { IdentityKind::ByDefault };
        Some(Identity {
            kind,
            sequence_state: SequenceState { min: None, max: None, cycle: false, ..identity.sequence_state },
            sequence: None,
        })
    }

    /// Returns the sequences to create, of those whose users `is_needed` accepts.
    pub(super) fn translate_sequences(
        &mut self,
        is_needed: impl Fn(&[QualifiedName]) -> bool,
    ) -> Result<Vec<Sequence>> {
        let existing_names: HashSet<_> = self.target.sequences.iter().map(|sequence| &sequence.name).collect();
        let mut source_names = HashMap::new();
        let mut sequences = Vec::new();
        for source in self.manifest.sequences.iter().filter(|sequence| is_needed(&sequence.used_by)) {
            if self.replaced_sequences.contains(&source.name) {
                if self.is_same_engine || source.used_by.len() > 1 {
                    let users: Vec<_> = source.used_by.iter().map(QualifiedName::to_string).collect();
                    self.omitted_objects.push(format!(
                        "the use of sequence {} by {}: a column that is renamed or on another engine gets its own identity",
                        source.name,
                        users.join(", ")
                    ));
                }
                if !source.used_by.iter().any(|user| self.unrenamed_tables.contains(user)) {
                    continue;
                }
            }
            let sequence = self.translate_sequence(source)?;
            if let Some(conflicting_name) = source_names.insert(sequence.name.clone(), &source.name) {
                bail!(
                    SchemaMismatch,
                    "sequences {conflicting_name} and {} would both become {}", source.name, sequence.name;
                    hint = "map their schemas with --into-schema FROM=TO"
                );
            }
            if !existing_names.contains(&sequence.name) {
                sequences.push(sequence);
            }
        }
        Ok(sequences)
    }

    fn translate_sequence(&self, source: &Sequence) -> Result<Sequence> {
        if self.is_same_engine {
            if !source.native_type.is_empty() {
                self.validator.validate_type_name(&source.native_type)?;
            }
            let native = self.relocate_properties(&source.native);
            return Ok(Sequence { name: self.relocate_name(&source.name), native, ..source.clone() });
        }
        let in_range = |bound: Option<i128>| bound.filter(|&bound| i64::try_from(bound).is_ok());
        Ok(Sequence {
            name: self.build_new_name(&source.name, None),
            native_type: self.dialect.choose_native_type(&Column::new("", LogicalType::INT64), None, false),
            state: SequenceState { min: in_range(source.state.min), max: in_range(source.state.max), ..source.state },
            ..Sequence::default()
        })
    }
}
