//! Tests of the forecast.

mod batches;
