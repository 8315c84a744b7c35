//! Simulations on every core. Each is a function of its inputs alone, so results don't depend on the number of cores.

use anyhow::Result;
use rayon::prelude::*;

/// In the order of `items`, and so is any error.
pub fn each<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Send + Sync,
) -> Result<Vec<R>> {
    let results: Vec<Result<R>> = Vec::from_iter(items).into_par_iter().with_max_len(1).map(work).collect();
    results.into_iter().collect()
}

pub fn both<A: Send, B: Send>(
    a: impl FnOnce() -> Result<A> + Send,
    b: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    let (a, b) = rayon::join(a, b);
    Ok((a?, b?))
}
