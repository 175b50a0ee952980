//! Tests of the forecast.

mod batches;
mod estimate;
