//! Encodings, hashes, compression and identifiers.

use std::io::Read;

use base64::Engine;
use data_encoding::{BASE32, BASE32_NOPAD, HEXLOWER, HEXLOWER_PERMISSIVE};
use sha2::Digest;
use toji_schema::{Result, Uuid, Value, wire::BASE64};

use super::{
    Args, Body, Library, Volatility,
    args::{MAX_BYTES, excerpt, fail, fits, utf8},
};

pub fn declare(library: &mut Library) {
    library.section("String");
    for (name, summary, encode) in [
        ("TO_HEX", "In hexadecimal.", (|bytes| HEXLOWER.encode(bytes)) as fn(&[u8]) -> String),
        ("TO_BASE32", "In base 32.", |bytes| BASE32.encode(bytes)),
        ("TO_BASE64", "In base 64.", |bytes| BASE64.encode(bytes)),
    ] {
        library.function(name, summary).strict("BYTES -> STRING", move |a| {
            let text = encode(a.bytes(0));
            fits(text.len()).map(|()| text.into())
        });
    }
    let from_hex: fn(&str) -> Option<Vec<u8>> =
        |text| HEXLOWER_PERMISSIVE.decode(("0".repeat(text.len() % 2) + text).as_bytes()).ok();
    for (name, summary, decode) in [
        ("FROM_HEX", "The bytes of hexadecimal.", from_hex),
        ("FROM_BASE32", "The bytes of base 32.", |text| {
            BASE32_NOPAD.decode(text.trim_end_matches('=').to_ascii_uppercase().as_bytes()).ok()
        }),
        ("FROM_BASE64", "The bytes of base 64.", |text| {
            BASE64.decode(text.split_ascii_whitespace().collect::<String>()).ok()
        }),
    ] {
        library.function(name, summary).strict("STRING -> BYTES", move |a| {
            match decode(a.text(0)) {
                Some(bytes) => Ok(bytes.into()),
                None => fail(format!("{name} cannot decode {}", excerpt(a.text(0)))),
            }
        });
    }

    library.section("Hash and compression");
    library.function("MD5", "The MD5 digest.").strict("TEXT -> BYTES", digest::<md5::Md5>);
    library.function("SHA1", "The SHA-1 digest.").strict("TEXT -> BYTES", digest::<sha1::Sha1>);
    library
        .function("SHA256", "The SHA-256 digest.")
        .strict("TEXT -> BYTES", digest::<sha2::Sha256>);
    library
        .function("SHA512", "The SHA-512 digest.")
        .strict("TEXT -> BYTES", digest::<sha2::Sha512>);
    library
        .function("FARM_FINGERPRINT", "FarmHash's Fingerprint64.")
        .strict("TEXT -> INT64", |a| Ok((farmhash::fingerprint64(a.bytes(0)) as i64).into()));
    library.function("ZSTD_COMPRESS", "Compresses with Zstandard.").strict(
        "TEXT, level => INT64 = 3 -> BYTES",
        |a| match a.int(1) {
            level @ -5..=22 => zstd::bulk::compress(a.bytes(0), level as i32)
                .map(Value::from)
                .or_else(|error| fail(format!("ZSTD cannot compress: {error}"))),
            _ => fail("The ZSTD compression level must be from -5 to 22"),
        },
    );
    library
        .function("ZSTD_DECOMPRESS_TO_BYTES", "Decompresses Zstandard.")
        .strict("BYTES, size_limit => INT64 = 1073741824 -> BYTES", |a| Ok(decompress(a)?.into()));
    library
        .function("ZSTD_DECOMPRESS_TO_STRING", "Decompresses Zstandard that holds UTF-8.")
        .strict("BYTES, size_limit => INT64 = 1073741824 -> STRING", |a| {
            Ok(utf8(&decompress(a)?)?.into())
        });

    library.section("Identifiers");
    library
        .function("NEW_UUID", "A random UUID.")
        .strict("-> UUID", |a| Ok(random_uuid(a).into()))
        .volatility(Volatility::Random);
    library
        .function("GENERATE_UUID", "A random UUID, as a string.")
        .strict("-> STRING", |a| Ok(random_uuid(a).to_string().into()))
        .volatility(Volatility::Random);
    library
        .function("SESSION_USER", "The name of the client that sent the statement.")
        .strict("-> STRING", |a| Ok(a.host().user().into()))
        .volatility(Volatility::Clock);
    library
        .function("GET_NEXT_SEQUENCE_VALUE", "A value that the sequence has never given.")
        .add("SEQUENCE -> INT64", Body::Sequence { next: true });
    library
        .function("GET_INTERNAL_SEQUENCE_STATE", "The sequence's counter, or NULL if it is unused.")
        .add("SEQUENCE -> INT64", Body::Sequence { next: false });
    library
        .function(
            "GET_TABLE_COLUMN_IDENTITY_STATE",
            "The counter of the identity column `'table.column'`.",
        )
        .add("STRING -> INT64", Body::Sequence { next: false });
}

fn digest<D: Digest>(a: &Args<'_>) -> Result<Value> {
    Ok(D::digest(a.bytes(0)).as_slice().into())
}

fn decompress(a: &Args<'_>) -> Result<Vec<u8>> {
    let (limit, mut out) = (a.int(1).clamp(0, MAX_BYTES as i64) as u64, Vec::new());
    zstd::Decoder::with_buffer(a.bytes(0))
        .and_then(|decoder| decoder.take(limit + 1).read_to_end(&mut out))
        .or_else(|error| fail(format!("ZSTD cannot decompress: {error}")))?;
    if out.len() as u64 > limit {
        return fail(format!("ZSTD output is larger than the limit of {limit} bytes"));
    }
    Ok(out)
}

fn random_uuid(a: &Args<'_>) -> Uuid {
    let (version, variant) =
        (a.host().random() & !0xf000 | 0x4000, a.host().random() >> 2 | 1 << 63);
    Uuid::from_u64_pair(version, variant)
}
