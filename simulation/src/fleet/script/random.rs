//! The two kinds of random choice that scripts are made of. Each takes one draw from the generator.

use fastrand::Rng;

/// Picks one of the choices. A choice that is listed twice is twice as likely.
pub(super) fn one_of<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

/// Returns true once in `times` calls, on average.
pub(super) fn one_in(rng: &mut Rng, times: u8) -> bool {
    rng.u8(..times) == 0
}
