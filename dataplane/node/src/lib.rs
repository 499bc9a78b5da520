//! One node's state machine.

#![allow(dead_code)]

mod write;

pub use write::{Change, Expect, Slots, Write};
