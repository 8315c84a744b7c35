mod captures;
mod checks;
mod intervals;
mod replay;
mod runs;
mod splits;
mod streams;
mod verdicts;
