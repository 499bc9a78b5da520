//! Scans, look-ups and bulk loads over ordered bytes, while the keys move between nodes.

use std::collections::BTreeMap;

use bytes::Bytes;
use toji_encoding::key::{self, DatabaseId, Direction, Part};
use toji_encoding::{KeyRange, Span, Timestamp};
use toji_env::Env;
use toji_txn::{Begin, Catalog, Change, Client, Commit, Read, Write};

use crate::pods::Pods;

const ROOTS: u64 = 40;

/// A root row, or one of its children.
fn key_of(parts: &[u64]) -> Bytes {
    let mut out = DatabaseId(77).key(&[]);
    for (tag, &part) in (1..).zip(parts) {
        key::put_tag(&mut out, tag);
        key::put(&mut out, &Part::Int(part as i64), Direction::Ascending);
    }
    out.into()
}

/// A few are so large that a page fills before its spans end.
fn rows() -> BTreeMap<Bytes, Bytes> {
    let family = |root| (0..root % 5).map(move |child| vec![root, child]).chain([vec![root]]);
    let row = |parts: Vec<u64>| {
        (key_of(&parts), vec![parts[0] as u8; if parts[0] == 14 { 400_000 } else { 9 }].into())
    };
    (0..ROOTS).flat_map(family).map(row).collect()
}

async fn move_any(pods: &Pods, dice: &Env) {
    let first = dice.random() % ROOTS;
    let range = KeyRange::new(key_of(&[first, 1]), key_of(&[first + 1 + dice.random() % 6]));
    pods.move_range(range, 1 + dice.random() as u32 % 2).await;
}

async fn read_all(client: &Client, at: Timestamp, mut read: Read) -> Vec<(Bytes, Bytes)> {
    let mut found = Vec::new();
    while !read.is_done() {
        let rows = client.read(at, &mut read).await.unwrap();
        found.extend(rows.into_iter().map(|row| (row.key, row.value)));
    }
    found
}

#[test]
fn reads_give_each_row_once_and_in_order_whatever_moves() {
    Pods::test("", async |pods| {
        let (databases, dice) = (pods.at("n1a").databases, Env::simulated(3, Timestamp(0)));
        let (client, rows) = (databases.client(), rows());
        for _ in 0..8 {
            move_any(pods, &dice).await;
        }
        let at = client.now().await.unwrap().timestamp;
        client.ingest(at, rows.clone().into_iter().collect()).await.unwrap();

        for _ in 0..24 {
            let span = |root: u64| match dice.random() % 6 {
                0 => None,
                1 | 2 => Some(Span::Key(key_of(&[root]))),
                3 => Some(Span::Range(KeyRange::new(key_of(&[root, 1]), key_of(&[root + 1])))),
                _ => Some(Span::Range(KeyRange::prefix(&key_of(&[root])))),
            };
            let mut read = match dice.random() % 4 {
                0 => Read::new([Span::Range(DatabaseId(77).range())]),
                _ => Read::new((0..ROOTS).filter_map(span)),
            };
            read.reverse = dice.random().is_multiple_of(2);
            read.max_rows = [7, 20, 1000][dice.random() as usize % 3];
            let mut expected: Vec<_> = rows.clone().into_iter().collect();
            expected.retain(|(key, _)| read.spans.iter().any(|span| span.contains(key)));
            if read.reverse {
                expected.reverse();
            }
            let (found, ()) =
                tokio::join!(read_all(client, at, read.clone()), move_any(pods, &dice));
            assert!(found == expected, "{read:?}");

            let (mut scan, mut found) = (client.scan(at, read.clone(), None, 3), Vec::new());
            while let Some(page) = scan.next().await.unwrap() {
                if found.is_empty() {
                    move_any(pods, &dice).await;
                }
                found.extend(page.rows.into_iter().map(|row| (row.key, row.value)));
            }
            assert!(found == expected, "{read:?}");
        }
    });
}

#[test]
fn loaded_files_lie_beneath_later_writes_and_outlive_a_restart() {
    Pods::test("", async |pods| {
        let [a, b, c, d] = [1, 2, 3, 4].map(|root| key_of(&[root]));
        pods.move_range(KeyRange::new(c.clone(), key_of(&[9])), 2).await;
        let client = pods.at("n1a").databases.client().clone();
        let at = client.now().await.unwrap().timestamp;
        let writes = vec![
            Write::new(a.clone(), Change::Put("newer".into())),
            Write::new(b.clone(), Change::Delete),
            Write::new(c.clone(), Change::DeleteUntil(d.clone())),
        ];
        let txn = client.begin(Begin::default()).await.unwrap();
        txn.commit(Commit { writes, catalog: Catalog::Ignore, note: 0 }).await.unwrap();
        let loaded = [&d, &c, &b, &a].map(|key| (key.clone(), Bytes::from("loaded")));
        client.ingest(at, loaded.into()).await.unwrap();

        pods.restart().await;
        let client = pods.at("n1a").databases.client().clone();
        let all = Read::new([Span::Range(DatabaseId(77).range())]);
        let now = client.now().await.unwrap().timestamp;
        assert_eq!(read_all(&client, now, all).await, [(a, "newer".into()), (d, "loaded".into())]);
    });
}
