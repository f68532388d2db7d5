//! Exports: masks that fail closed, replaced bundles, lost connections and memory.

mod backward_compatibility;
mod coverage;
mod job_file;
mod lost_connections;
mod memory;
mod object_store;
mod overwrite;
