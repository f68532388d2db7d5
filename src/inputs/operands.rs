//! Opens the OLD and NEW operands, and runs a comparison or writes a delta.

use std::path::Path;

use anyhow::Result;

use super::{
    ExportRules, FileInput,
    schema_hints::build_operand_schema_hints,
    snapshots::{self, OpenedInput, OpenedOperand},
};
use crate::{
    bundle::{BundleWriter, Manifest},
    compare::{
        self, CompareOptions, CompareSnapshots, Comparison, SourceSide, delta, report::ComparisonReports, swap_to_front,
    },
    engine::Database,
    external,
    mapping::MappingRules,
    runtime::Context,
};

pub enum OperandInput<'a> {
    Files(Box<FileInput>),
    Database(&'a dyn Database),
}

pub struct CompareOperand<'a> {
    pub input: OperandInput<'a>,
    /// The rules of an import into it.
    pub rules: MappingRules,
    pub into_schema: Vec<String>,
}

pub fn compare_operands(
    context: Context,
    operands: [CompareOperand; 2],
    mut options: CompareOptions,
    export_rules: ExportRules,
) -> Result<Comparison> {
    let mut reports = ComparisonReports::new(options.rows.clone(), options.html.clone())?;
    let snapshots = read_operands(context, operands, &mut options, export_rules)?;
    let mut comparison = compare::run(context, &snapshots, &options, &mut reports)?;
    drop(snapshots);
    comparison.report_paths = reports.finish(&comparison)?;
    Ok(comparison)
}

/// With `includes_old_values`, the delta has all columns of the old rows.
pub fn write_delta(
    context: Context,
    operands: [CompareOperand; 2],
    mut options: CompareOptions,
    export_rules: ExportRules,
    includes_old_values: bool,
    writer: &BundleWriter,
) -> Result<Manifest> {
    options.source = Some(SourceSide::Both);
    let snapshots = read_operands(context, operands, &mut options, export_rules)?;
    delta::write(context, &snapshots, &options, includes_old_values, writer)
}

/// Completes `options` with the table selection and the source side that external files imply.
fn read_operands(
    context: Context,
    operands: [CompareOperand; 2],
    options: &mut CompareOptions,
    export_rules: ExportRules,
) -> Result<CompareSnapshots> {
    let is_external = operands.each_ref().map(|operand| operand.get_location().is_some_and(external::is_external_data));
    // External files are opened last, so that they are parsed with the other side's types, as in an import.
    let first_index = usize::from(is_external == [true, false]);
    let [first, mut second] = swap_to_front(operands, first_index);
    let (first, first_table_name) = first.open(context, None, options)?;
    if let OperandInput::Files(files) = &mut second.input {
        files.file_options.as_table = first_table_name.or(files.file_options.as_table.take());
        // The other side will be about as large, so check the memory budget before loading it.
        if let OpenedInput::Bundle(bundle) = &first.input
            && !is_external.contains(&true)
        {
            compare::reserve_definition_memory(context, [bundle, bundle])?;
        }
    }
    let (second, second_table_name) = second.open(context, Some(&first), options)?;
    if options.table_selection.table.is_empty() {
        options.table_selection.table.extend(second_table_name.map(|name| globset::escape(&name)));
    }
    options.source = options.source.or(match is_external {
        [true, false] => Some(SourceSide::Old),
        [false, true] => Some(SourceSide::New),
        _ => None,
    });
    snapshots::take_snapshots(context, swap_to_front([first, second], first_index), options, export_rules)
}

impl<'a> CompareOperand<'a> {
    fn get_location(&self) -> Option<&str> {
        match &self.input {
            OperandInput::Files(files) => Some(&files.location),
            OperandInput::Database(_) => None,
        }
    }

    /// Also returns the table's name, if the operand is a single file. Only that table is then compared, and two
    /// single files are compared whatever their names.
    fn open(
        self,
        context: Context,
        other_operand: Option<&OpenedOperand>,
        options: &CompareOptions,
    ) -> Result<(OpenedOperand<'a>, Option<String>)> {
        let (input, table_name) = match self.input {
            OperandInput::Database(database) => (OpenedInput::Database(database), None),
            OperandInput::Files(files) => {
                let bundle = files.open(context, || match other_operand {
                    Some(operand) => build_operand_schema_hints(operand, options.table_selection.to_selection()),
                    None => Ok(Vec::new()),
                })?;
                let single_table = bundle.manifest.tables.first().filter(|_| Path::new(&files.location).is_file());
                let table_name = single_table.map(|entry| entry.table.name.to_string());
                (OpenedInput::Bundle(Box::new(bundle)), table_name)
            }
        };
        Ok((OpenedOperand { input, rules: self.rules, into_schema: self.into_schema }, table_name))
    }
}
