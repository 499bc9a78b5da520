//! Generated code only: Google's API under [`google`], and Toji's own services under [`toji`].

#![allow(clippy::all)]

include!(concat!(env!("OUT_DIR"), "/packages.rs"));

/// Every file above as an encoded `FileDescriptorSet`, with its HTTP annotations.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
