//! Properties of every parser that the project wrote: none panics, what it accepts is sound, and
//! what it prints reads back. Parsers that are private to a module have theirs in that module.

mod config;
mod input;
mod objects;
mod records;
mod watches;
mod words;

use std::cell::Cell;

pub use input::{near, near_json};
use proptest::{
    strategy::Strategy,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};

/// Runs `property` on the same inputs every time, and reports the smallest that makes it panic.
/// It returns whether the parser accepted the input, and both answers must come up.
#[track_caller]
pub fn check<S: Strategy>(cases: u32, inputs: S, property: impl Fn(S::Value) -> bool) {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let accepted = Cell::new(0);
    let outcome = runner.run(&inputs, |input| {
        accepted.update(|count| count + u32::from(property(input)));
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    let (accepted, few) = (accepted.get(), cases / 100);
    assert!(accepted > few && cases - accepted > few, "the inputs are one-sided: {accepted} of {cases} were accepted");
}
