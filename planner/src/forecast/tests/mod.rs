//! Tests of the forecast.

mod advice;
mod batches;
mod estimate;
