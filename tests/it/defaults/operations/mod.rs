//! Safe defaults: journals, sequences, swaps, guards, lost connections and limits.

mod connections;
mod guards;
mod journals;
mod limits;
mod proxy;
mod sequences;
mod swaps;
