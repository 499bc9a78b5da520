//! A wholesaler after TPC-C: its tables, its five transactions in their mix, and its consistency
//! conditions. Terminals do not wait, so the figures are no TPC-C results.
//!
//! A carrier or a time of delivery that is not set yet is 0.

mod population;
mod transactions;

use anyhow::{Result, ensure};

use self::population::{DISTRICTS, Size};
use self::transactions::{Delivery, NewOrder, OrderStatus, Payment, StockLevel};
use super::driver::{self, Worker};
use super::session::{Session, imbalances, totals, transact};

pub const SCHEMA: &str = include_str!("schema.sql");

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub driver: driver::Options,
    /// Warehouses to create, if the database has none.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    warehouses: u16,
    /// Create so many times fewer items, customers and orders than TPC-C has.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=100))]
    shrink: u8,
}

/// Each condition has a key, and terms whose sums must cancel out for each value of that key.
const CONDITIONS: [(&str, &str, &[&str]); 11] = [
    (
        "a warehouse has its districts' takings",
        "w_id",
        &["ytd FROM warehouse", "-ytd FROM district"],
    ),
    (
        "a district's next order follows its last",
        "w_id, d_id",
        &["next_o_id - 1 FROM district", "-MAX(o_id) FROM orders GROUP BY w_id, d_id"],
    ),
    (
        "new orders have no gaps",
        "w_id, d_id",
        &["MAX(o_id) - MIN(o_id) + 1 - COUNT(*) FROM new_order GROUP BY w_id, d_id"],
    ),
    (
        "a district has all its orders",
        "w_id, d_id",
        &["next_o_id - 1 FROM district", "-1 FROM orders"],
    ),
    (
        "an order is new just until it has a carrier",
        "w_id, d_id, o_id",
        &["1 FROM new_order", "-1 FROM orders WHERE carrier_id = 0"],
    ),
    (
        "an order has all its lines",
        "w_id, d_id, o_id",
        &["line_count FROM orders", "-1 FROM order_line"],
    ),
    (
        "lines are delivered with their order",
        "w_id, d_id, o_id",
        &["line_count FROM orders WHERE carrier_id = 0", "-1 FROM order_line WHERE delivered = 0"],
    ),
    (
        "a district has its payments",
        "w_id, d_id",
        &[
            "ytd FROM district",
            "-amount FROM (SELECT h_w_id AS w_id, h_d_id AS d_id, amount FROM history) h",
        ],
    ),
    (
        "a customer has their payments",
        "w_id, d_id, c_id",
        &["ytd_payment FROM customer", "-amount FROM history"],
    ),
    (
        "a customer's balance is their deliveries less their payments",
        "w_id, d_id, c_id",
        &[
            "balance + ytd_payment FROM customer",
            "-amount FROM orders JOIN order_line USING (w_id, d_id, o_id) WHERE delivered <> 0",
        ],
    ),
    (
        "stock has gone as it was ordered",
        "w_id, i_id",
        &[
            "ytd FROM stock",
            "-quantity FROM (SELECT supply_w_id AS w_id, i_id, quantity FROM order_line WHERE is_initial = 0) l",
        ],
    ),
];

/// Orders, orders delivered, and cents paid.
type Books = [i64; 3];

async fn books(session: &mut impl Session) -> Result<Books> {
    let queries = [
        "SELECT COUNT(*) FROM orders",
        "SELECT COUNT(*) FROM orders WHERE carrier_id <> 0",
        "SELECT CAST(SUM(ytd) AS INT64) FROM warehouse",
    ];
    totals(session, queries.map(String::from)).await
}

struct Terminal<S> {
    session: S,
    size: Size,
    warehouse: i64,
    acknowledged: Books,
}

impl<S: Session> Worker for Terminal<S> {
    async fn step(&mut self) -> Result<&'static str> {
        let Self { session, size, warehouse, acknowledged: [ordered, delivered, paid] } = self;
        let place = [*warehouse, fastrand::i64(1..=DISTRICTS)];
        Ok(match fastrand::u8(..100) {
            0..45 => {
                *ordered += transact(session, &NewOrder::new(size, place)).await?.map_or(0, |()| 1);
                "new-order"
            }
            45..88 => {
                *paid += transact(session, &Payment::new(size, place)).await?.unwrap_or(0);
                "payment"
            }
            88..92 => {
                transact(session, &OrderStatus::new(size, place)).await.and(Ok("order-status"))?
            }
            92..96 => {
                *delivered += transact(session, &Delivery(*warehouse)).await?.unwrap_or(0);
                "delivery"
            }
            _ => transact(session, &StockLevel(place)).await.and(Ok("stock-level"))?,
        })
    }
}

pub async fn run<S: Session>(options: &Options, mut sessions: Vec<S>) -> Result<()> {
    let first = &mut sessions[0];
    let size = match Size::of(first).await? {
        Some(size) => size,
        None => {
            population::populate(first, options.warehouses.into(), options.shrink.into()).await?
        }
    };
    let before = books(first).await?;
    let terminal = |(session, number)| Terminal {
        session,
        size,
        warehouse: 1 + number % size.warehouses,
        acknowledged: Books::default(),
    };
    let terminals = sessions.into_iter().zip(0_i64..).map(terminal).collect();
    let (report, mut terminals) = driver::run(&options.driver, terminals).await?;

    let told = [0, 1, 2].map(|at| terminals.iter().map(|own| own.acknowledged[at]).sum::<i64>());
    let session = &mut terminals[0].session;
    let after = books(session).await?;
    let applied = [0, 1, 2].map(|at| after[at] - before[at]);
    ensure!(
        applied == told,
        "orders, deliveries and payments are {applied:?}, and not the acknowledged {told:?}"
    );
    let wrong = totals(session, CONDITIONS.map(|(_, key, terms)| imbalances(key, terms))).await?;
    for ((condition, ..), wrong) in CONDITIONS.iter().zip(wrong) {
        ensure!(wrong == 0, "it is untrue {wrong} times that {condition}");
    }
    let (orders, conditions) = (told[0], CONDITIONS.len());
    let checked =
        format!("{orders} orders applied once, and {conditions} consistency conditions hold");
    report.print(checked, options.driver.json)
}
