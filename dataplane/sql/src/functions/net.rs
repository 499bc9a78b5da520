use std::net::{IpAddr, Ipv4Addr};

use toji_schema::{Result, Value};

use super::{
    Args, Library,
    args::{excerpt, fail},
};

pub fn declare(library: &mut Library) {
    library.section("Net");
    let parse = |a: &Args<'_>| {
        a.text(0).parse().ok().map(|address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        })
    };
    library.function("NET.IP_FROM_STRING", "The bytes of an IPv4 or IPv6 address.").strict(
        "STRING -> BYTES",
        move |a| {
            parse(a).map_or_else(
                || fail(format!("Invalid IP address: {}", excerpt(a.text(0)))),
                |ip| Ok(ip.into()),
            )
        },
    );
    library
        .function("NET.SAFE_IP_FROM_STRING", "The same, or NULL if it is not an address.")
        .strict("STRING -> BYTES", move |a| Ok(parse(a).into()));
    library.function("NET.IP_TO_STRING", "The text of an address.").strict(
        "BYTES -> STRING",
        |a| {
            let four = <[u8; 4]>::try_from(a.bytes(0)).map(IpAddr::from);
            match four.or(<[u8; 16]>::try_from(a.bytes(0)).map(IpAddr::from)) {
                Ok(address) => Ok(address.to_string().into()),
                Err(_) => fail("An IP address has 4 or 16 bytes"),
            }
        },
    );
    library
        .function("NET.IP_NET_MASK", "A mask of so many bytes, with so many bits set.")
        .strict("INT64, INT64 -> BYTES", |a| {
            Ok(mask(a.int(0), a.int(1))?.collect::<Vec<_>>().into())
        });
    library.function("NET.IP_TRUNC", "The first bits of an address.").strict(
        "BYTES, INT64 -> BYTES",
        |a| {
            let masked = mask(a.bytes(0).len() as i64, a.int(1))?.zip(a.bytes(0));
            Ok(masked.map(|(mask, byte)| mask & byte).collect::<Vec<_>>().into())
        },
    );
    library.function("NET.IPV4_FROM_INT64", "The address with this number.").strict(
        "INT64 -> BYTES",
        |a| match a.int(0) {
            number @ -0x8000_0000..=0xffff_ffff => {
                Ok((number as u32).to_be_bytes().to_vec().into())
            }
            number => fail(format!("{number} is out of the range of IPv4 addresses")),
        },
    );
    library.function("NET.IPV4_TO_INT64", "The number of an address.").strict(
        "BYTES -> INT64",
        |a| match <[u8; 4]>::try_from(a.bytes(0)) {
            Ok(octets) => Ok(i64::from(Ipv4Addr::from(octets).to_bits()).into()),
            Err(_) => fail("An IPv4 address has 4 bytes"),
        },
    );
    library
        .function("NET.HOST", "The host of a URL.")
        .strict("STRING -> STRING", |a| Ok(host(a.text(0)).into()));
    library
        .function("NET.PUBLIC_SUFFIX", "The public suffix of a URL's host, such as `co.uk`.")
        .strict("STRING -> STRING", |a| Ok(suffix(a.text(0), 0)));
    library
        .function("NET.REG_DOMAIN", "That suffix, with the label before it.")
        .strict("STRING -> STRING", |a| Ok(suffix(a.text(0), 1)));
}

fn mask(bytes: i64, bits: i64) -> Result<impl Iterator<Item = u8>> {
    if !matches!(bytes, 4 | 16) || !(0..=bytes * 8).contains(&bits) {
        return fail("An IP address has 4 or 16 bytes, and a prefix has no more bits than it");
    }
    Ok((0..bytes).map(move |byte| (0xff00u16 >> (bits - byte * 8).clamp(0, 8)) as u8))
}

fn host(url: &str) -> Option<&str> {
    let url = url.trim();
    let is_scheme =
        |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let after_scheme =
        url.split_once("://").filter(|(scheme, _)| is_scheme(scheme)).map(|parts| parts.1);
    let authority =
        after_scheme.or(url.strip_prefix("//")).unwrap_or(url).split(['/', '?', '#']).next()?;
    let address = authority.rsplit('@').next()?;
    let host = match address.find(']').filter(|_| address.starts_with('[')) {
        Some(end) => &address[..=end],
        None => address.split(':').next()?,
    };
    Some(host).filter(|host| !host.is_empty())
}

/// The public suffix of a URL's host, among ICANN's, with so many labels before it.
fn suffix(url: &str, extra_labels: usize) -> Value {
    let found = host(url).and_then(|host| {
        let name = host.strip_suffix('.').unwrap_or(host).trim_start_matches('.');
        let lower = name.to_lowercase();
        let mut rest = lower.as_bytes();
        let labels = loop {
            let suffix = psl::suffix(rest).filter(|_| !lower.contains(".."))?;
            let text = suffix.as_bytes();
            if suffix.typ()? == psl::Type::Icann {
                break text.split(|byte| *byte == b'.').count();
            }
            rest = &text[text.iter().position(|byte| *byte == b'.')? + 1..];
        };
        let kept: Vec<_> = name.rsplit('.').take(labels + extra_labels).collect();
        let length = kept.iter().map(|label| label.len() + 1).sum::<usize>() - 1;
        let end = host.strip_suffix('.').unwrap_or(host).len();
        (kept.len() == labels + extra_labels).then(|| &host[end - length..])
    });
    found.into()
}
