//! The first rows, and the skewed choices among them.

use std::ops::RangeInclusive;

use anyhow::Result;
use fastrand::i64 as any;

use super::SCHEMA;
use crate::workload::session::{Session, cells, fill, totals};

pub const DISTRICTS: i64 = 10;
/// What each customer has paid so far.
const FIRST_PAYMENT: i64 = 1000;

#[derive(Clone, Copy)]
pub struct Size {
    pub warehouses: i64,
    pub items: i64,
    /// Of each district.
    customers: i64,
}

/// TPC-C's NURand.
fn skewed(spread: i64, range: RangeInclusive<i64>) -> i64 {
    (any(0..=spread) | any(range.clone())) % (range.end() - range.start() + 1) + range.start()
}

fn last_name(number: i64) -> String {
    const SYLLABLES: [&str; 10] =
        ["BAR", "OUGHT", "ABLE", "PRI", "PRES", "ESE", "ANTI", "CALLY", "ATION", "EING"];
    [100, 10, 1].map(|unit| SYLLABLES[(number / unit % 10) as usize]).concat()
}

fn letters(lengths: RangeInclusive<usize>) -> String {
    (0..fastrand::usize(lengths)).map(|_| fastrand::alphanumeric()).collect()
}

impl Size {
    /// Unless the database is still to be filled.
    pub async fn of(session: &mut impl Session) -> Result<Option<Self>> {
        let sources = ["warehouse", "item", "customer WHERE w_id = 1 AND d_id = 1"];
        let counts = sources.map(|source| format!("SELECT COUNT(*) FROM {source}"));
        let [warehouses, items, customers] = totals(session, counts).await?;
        Ok((warehouses > 0).then_some(Self { warehouses, items, customers }))
    }

    pub fn item(&self) -> i64 {
        skewed(8191, 1..=self.items)
    }

    pub fn customer(&self) -> i64 {
        skewed(1023, 1..=self.customers)
    }

    /// One that some customer of each district has.
    pub fn last_name(&self) -> String {
        last_name(skewed(255, 0..=self.customers / 3 - 1))
    }

    /// So many times in a hundred, another warehouse, if there is one.
    pub fn perhaps_other(&self, home: i64, percent: u8) -> i64 {
        let is_remote = self.warehouses > 1 && fastrand::u8(..100) < percent;
        if is_remote { (home - 1 + any(1..self.warehouses)) % self.warehouses + 1 } else { home }
    }
}

/// The warehouses come last, so a database that has any is whole.
pub async fn populate(session: &mut impl Session, warehouses: i64, shrink: i64) -> Result<Size> {
    let size = Size { warehouses, items: 100_000 / shrink, customers: 3000 / shrink };
    let item =
        |i| cells![i, any(1..=10_000), letters(14..=24), any(100..=10_000), letters(26..=50)];
    fill(session, (SCHEMA, "item"), (1..=size.items).map(item)).await?;
    for w in 1..=warehouses {
        let stock = |i| cells![w, i, any(10..=100), 0, 0, 0, letters(240..=240), letters(26..=50)];
        fill(session, (SCHEMA, "stock"), (1..=size.items).map(stock)).await?;
        for d in 1..=DISTRICTS {
            populate_district(session, &size, w, d).await?;
        }
    }
    let takings = DISTRICTS * size.customers * FIRST_PAYMENT;
    let warehouse = |w| cells![w, letters(6..=10), letters(41..=71), any(0..=2000), takings];
    fill(session, (SCHEMA, "warehouse"), (1..=warehouses).map(warehouse)).await.and(Ok(size))
}

async fn populate_district(session: &mut impl Session, size: &Size, w: i64, d: i64) -> Result<()> {
    let (count, now) = (size.customers, jiff::Timestamp::now().as_microsecond());
    let (name, address) = (letters(6..=10), letters(41..=71));
    let district = cells![w, d, name, address, any(0..=2000), count * FIRST_PAYMENT, count + 1];
    fill(session, (SCHEMA, "district"), [district].into_iter()).await?;
    let customer = |c: i64| {
        let last = if c <= count / 3 { last_name(c - 1) } else { size.last_name() };
        let credit = if any(0..10) == 0 { "BC" } else { "GC" }.to_owned();
        let about = cells![w, d, c, letters(8..=16), last, letters(57..=87), credit, any(0..=5000)];
        [about, cells![-FIRST_PAYMENT, FIRST_PAYMENT, 1, 0, letters(300..=500)]].concat()
    };
    fill(session, (SCHEMA, "customer"), (1..=count).map(customer)).await?;
    let payment = |c| cells![w, d, c, 0, w, d, now, FIRST_PAYMENT, letters(12..=24)];
    fill(session, (SCHEMA, "history"), (1..=count).map(payment)).await?;

    let mut buyers: Vec<_> = (1..=count).collect();
    fastrand::shuffle(&mut buyers);
    let (mut orders, mut lines, delivered_until) = (Vec::new(), Vec::new(), count * 7 / 10);
    for (o, c) in (1..).zip(buyers) {
        let (is_new, line_count) = (o > delivered_until, any(5..=15));
        orders.push(cells![w, d, o, c, now, if is_new { 0 } else { any(1..=10) }, line_count, 1]);
        lines.extend((1..=line_count).map(|number| {
            let (delivered, amount) = if is_new { (0, any(1..=999_999)) } else { (now, 0) };
            cells![
                w,
                d,
                o,
                number,
                any(1..=size.items),
                w,
                delivered,
                5,
                amount,
                letters(24..=24),
                1
            ]
        }));
    }
    fill(session, (SCHEMA, "orders"), orders.into_iter()).await?;
    fill(session, (SCHEMA, "order_line"), lines.into_iter()).await?;
    fill(session, (SCHEMA, "new_order"), (delivered_until + 1..=count).map(|o| cells![w, d, o]))
        .await
}
