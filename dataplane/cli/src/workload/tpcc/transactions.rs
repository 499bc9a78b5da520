//! The five transactions. Each is chosen once, and is the same on every attempt.

use anyhow::{Context, Result, bail, ensure};
use fastrand::i64 as any;

use super::population::{DISTRICTS, Size};
use crate::workload::session::{Session, Work, cells, change_rows, one, sql};

/// A warehouse and one of its districts.
type Place = [i64; 2];

fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

enum Customer {
    Numbered(i64),
    Named(String),
}

impl Customer {
    fn any(size: &Size) -> Self {
        if any(0..100) < 60 {
            Self::Named(size.last_name())
        } else {
            Self::Numbered(size.customer())
        }
    }

    /// Of several with one name, the middle one.
    async fn id(&self, session: &mut impl Session, [w, d]: Place) -> Result<i64> {
        let name = match self {
            Self::Numbered(id) => return Ok(*id),
            Self::Named(name) => name.clone(),
        };
        let find = "SELECT c_id FROM customer WHERE w_id = @p1 AND d_id = @p2 AND last_name = @p3
            ORDER BY first_name";
        let ids = one(session, sql(find, cells![w, d, name])).await?.0;
        Ok(ids.get(ids.len().saturating_sub(1) / 2).context("no customer has a name")?.parse()?)
    }
}

pub struct NewOrder {
    place: Place,
    customer: i64,
    /// Each one's supplying warehouse, item and quantity, in the order in which they are locked.
    lines: Vec<[i64; 3]>,
}

impl NewOrder {
    pub fn new(size: &Size, place: Place) -> Self {
        let line = |_| [size.perhaps_other(place[0], 1), size.item(), any(1..=10)];
        let mut lines: Vec<_> = (0..any(5..=15)).map(line).collect();
        if any(0..100) == 0 {
            lines[0][1] = size.items + 1;
        }
        lines.sort_unstable();
        Self { place, customer: size.customer(), lines }
    }
}

impl Work for NewOrder {
    type Output = ();

    async fn run(&self, session: &mut impl Session) -> Result<Option<()>> {
        let Self { place: [w, d], customer: c, ref lines } = *self;
        let take_id =
            "UPDATE district SET next_o_id = next_o_id + 1 WHERE w_id = @p1 AND d_id = @p2
            THEN RETURN next_o_id - 1 AS o_id, tax";
        let [o, _] = one(session, sql(take_id, cells![w, d])).await?.numbers()?;
        let mut reads = vec![
            sql("SELECT tax FROM warehouse WHERE w_id = @p1", cells![w]),
            sql(
                "SELECT discount, last_name, credit FROM customer
                 WHERE w_id = @p1 AND d_id = @p2 AND c_id = @p3",
                cells![w, d, c],
            ),
        ];
        for &[supplier, item, _] in lines {
            reads.push(sql("SELECT price, name, data FROM item WHERE i_id = @p1", cells![item]));
            let stock = "SELECT district_notes, data FROM stock WHERE w_id = @p1 AND i_id = @p2";
            reads.push(sql(stock, cells![supplier, item]));
        }
        let found = session.query(reads).await?;

        let all_local = i64::from(lines.iter().all(|line| line[0] == w));
        let mut changes = vec![
            sql(
                "INSERT INTO orders (w_id, d_id, o_id, c_id, made, carrier_id, line_count, all_local)
                 VALUES (@p1, @p2, @p3, @p4, @p5, 0, @p6, @p7)",
                cells![w, d, o, c, now(), lines.len() as i64, all_local],
            ),
            sql("INSERT INTO new_order (w_id, d_id, o_id) VALUES (@p1, @p2, @p3)", cells![w, d, o]),
        ];
        let lines = (1..).zip(lines).zip(found[2..].as_chunks().0);
        for ((number, &[supplier, item, quantity]), [about, stock]) in lines {
            // One order in a hundred names an item that does not exist.
            let Some(price) = about.0.first() else { return Ok(None) };
            let note =
                stock.0.first().and_then(|notes| notes.get(24 * (d as usize - 1)..)?.get(..24));
            let (note, amount) =
                (note.context("stock is missing")?, quantity * price.parse::<i64>()?);
            changes.push(sql(
                "UPDATE stock SET quantity = quantity - @p3 + CASE WHEN quantity - @p3 < 10 THEN 91 ELSE 0 END,
                    ytd = ytd + @p3, order_count = order_count + 1, remote_count = remote_count + @p4
                 WHERE w_id = @p1 AND i_id = @p2",
                cells![supplier, item, quantity, i64::from(supplier != w)],
            ));
            changes.push(sql(
                "INSERT INTO order_line (w_id, d_id, o_id, number, i_id, supply_w_id, delivered,
                    quantity, amount, district_note, is_initial)
                 VALUES (@p1, @p2, @p3, @p4, @p5, @p6, 0, @p7, @p8, @p9, 0)",
                cells![w, d, o, number, item, supplier, quantity, amount, note.to_owned()],
            ));
        }
        change_rows(session, changes).await.map(Some)
    }
}

pub struct Payment {
    place: Place,
    customer: (Place, Customer),
    amount: i64,
}

impl Payment {
    pub fn new(size: &Size, place: Place) -> Self {
        let other = size.perhaps_other(place[0], 15);
        let home = if other == place[0] { place } else { [other, any(1..=DISTRICTS)] };
        Self { place, customer: (home, Customer::any(size)), amount: any(100..=500_000) }
    }
}

impl Work for Payment {
    /// The amount.
    type Output = i64;

    async fn run(&self, session: &mut impl Session) -> Result<Option<i64>> {
        let Self { place: [w, d], customer: (home @ [c_w, c_d], ref customer), amount } = *self;
        let c = customer.id(session, home).await?;
        let pay = sql(
            "UPDATE customer SET balance = balance - @p4, ytd_payment = ytd_payment + @p4,
                payment_count = payment_count + 1,
                data = CASE credit WHEN 'BC' THEN SUBSTR(@p5 || data, 1, 500) ELSE data END
             WHERE w_id = @p1 AND d_id = @p2 AND c_id = @p3
             THEN RETURN first_name, last_name, address, credit, discount, balance",
            cells![c_w, c_d, c, amount, format!("{c} {c_d} {c_w} {d} {w} {amount} ")],
        );
        ensure!(one(session, pay).await?.0.len() == 6, "customer {c} is missing");
        let reads = vec![
            sql("SELECT name, address FROM warehouse WHERE w_id = @p1", cells![w]),
            sql("SELECT name, address FROM district WHERE w_id = @p1 AND d_id = @p2", cells![w, d]),
        ];
        let found = session.query(reads).await?;
        let names: Vec<_> = found.iter().filter_map(|own| Some(&**own.0.first()?)).collect();
        let changes = vec![
            sql(
                "INSERT INTO history (w_id, d_id, c_id, h_id, h_w_id, h_d_id, made, amount, data)
                 VALUES (@p1, @p2, @p3, @p4, @p5, @p6, @p7, @p8, @p9)",
                cells![c_w, c_d, c, any(1..), w, d, now(), amount, names.join("    ")],
            ),
            sql(
                "UPDATE district SET ytd = ytd + @p3 WHERE w_id = @p1 AND d_id = @p2",
                cells![w, d, amount],
            ),
            sql("UPDATE warehouse SET ytd = ytd + @p2 WHERE w_id = @p1", cells![w, amount]),
        ];
        change_rows(session, changes).await.and(Ok(Some(amount)))
    }
}

pub struct OrderStatus(Place, Customer);

impl OrderStatus {
    pub fn new(size: &Size, place: Place) -> Self {
        Self(place, Customer::any(size))
    }
}

impl Work for OrderStatus {
    const IS_READ_ONLY: bool = true;
    type Output = ();

    async fn run(&self, session: &mut impl Session) -> Result<Option<()>> {
        let ([w, d], c) = (self.0, self.1.id(session, self.0).await?);
        let reads = [
            "SELECT balance, first_name, last_name FROM customer
             WHERE w_id = @p1 AND d_id = @p2 AND c_id = @p3",
            "SELECT o_id, line_count, made, carrier_id FROM orders
             WHERE w_id = @p1 AND d_id = @p2 AND c_id = @p3 ORDER BY o_id DESC LIMIT 1",
        ];
        let found = session.query(reads.map(|text| sql(text, cells![w, d, c])).into()).await?;
        let [o, line_count, _, _] = found[1].numbers()?;
        let lines = "SELECT i_id, supply_w_id, quantity, amount, delivered FROM order_line
            WHERE w_id = @p1 AND d_id = @p2 AND o_id = @p3";
        match one(session, sql(lines, cells![w, d, o])).await?.0.len() as i64 / 5 {
            count if count == line_count => Ok(Some(())),
            count => bail!("order {o} shows {count} of its {line_count} lines"),
        }
    }
}

/// Of the oldest new order in each district of this warehouse.
pub struct Delivery(pub i64);

impl Work for Delivery {
    /// How many orders there were.
    type Output = i64;

    async fn run(&self, session: &mut impl Session) -> Result<Option<i64>> {
        let (w, carrier) = (self.0, any(1..=10));
        let oldest =
            "SELECT o_id FROM new_order WHERE w_id = @p1 AND d_id = @p2 ORDER BY o_id LIMIT 1";
        let found =
            session.query((1..=DISTRICTS).map(|d| sql(oldest, cells![w, d])).collect()).await?;
        let mut orders = Vec::new();
        for (d, found) in (1..).zip(found).filter(|(_, found)| !found.0.is_empty()) {
            orders.push([d, found.numbers::<1>()?[0]]);
        }
        let bill = "SELECT c_id, line_count, (SELECT CAST(SUM(amount) AS INT64) FROM order_line
                WHERE w_id = @p1 AND d_id = @p2 AND o_id = @p3)
            FROM orders WHERE w_id = @p1 AND d_id = @p2 AND o_id = @p3";
        let bills =
            session.query(orders.iter().map(|&[d, o]| sql(bill, cells![w, d, o])).collect());
        let (mut changes, mut wanted) = (Vec::new(), Vec::new());
        for (bill, &[d, o]) in bills.await?.iter().zip(&orders) {
            let [c, line_count, amount] = bill.numbers()?;
            changes.extend([
                sql("DELETE FROM new_order WHERE w_id = @p1 AND d_id = @p2 AND o_id = @p3", cells![w, d, o]),
                sql(
                    "UPDATE orders SET carrier_id = @p4 WHERE w_id = @p1 AND d_id = @p2 AND o_id = @p3",
                    cells![w, d, o, carrier],
                ),
                sql(
                    "UPDATE order_line SET delivered = @p4 WHERE w_id = @p1 AND d_id = @p2 AND o_id = @p3",
                    cells![w, d, o, now()],
                ),
                sql(
                    "UPDATE customer SET balance = balance + @p4, delivery_count = delivery_count + 1
                     WHERE w_id = @p1 AND d_id = @p2 AND c_id = @p3",
                    cells![w, d, c, amount],
                ),
            ]);
            wanted.extend([1, 1, line_count as u64, 1]);
        }
        if !changes.is_empty() {
            let counts = session.change(changes).await?;
            ensure!(counts == wanted, "a delivery changed {counts:?} rows, and not {wanted:?}");
        }
        Ok(Some(orders.len() as i64))
    }
}

pub struct StockLevel(pub Place);

impl Work for StockLevel {
    const IS_READ_ONLY: bool = true;
    type Output = ();

    async fn run(&self, session: &mut impl Session) -> Result<Option<()>> {
        let [w, d] = self.0;
        let next = "SELECT next_o_id FROM district WHERE w_id = @p1 AND d_id = @p2";
        let [next] = one(session, sql(next, cells![w, d])).await?.numbers()?;
        let scarce = "SELECT COUNT(DISTINCT s.i_id)
            FROM order_line l JOIN stock s ON s.w_id = l.w_id AND s.i_id = l.i_id
            WHERE l.w_id = @p1 AND l.d_id = @p2 AND l.o_id >= @p3 AND l.o_id < @p4 AND s.quantity < @p5";
        let count = sql(scarce, cells![w, d, next - 20, next, any(10..=20)]);
        one(session, count).await?.numbers::<1>().and(Ok(Some(())))
    }
}
