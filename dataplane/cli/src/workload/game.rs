//! The example game. Players hand items to each other, and no search may miss or double one.
//!
//! A hand-over also adds one to the item's `UsageCount`, so that in the end a lost commit, or one
//! applied twice, shows as a wrong count. That needs this run to be the only writer.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use toji_proto::google::spanner::v1::{Mutation, ReadRequest};

use super::driver::{self, Worker};
use crate::client::{self, Client, Target, int, text};

/// The game's tables and indexes, as statements that end in semicolons.
pub const SCHEMA: &str = include_str!("../../../../e2e/examples/game/schema.sql");

const PLAYERS: u32 = 100;
const NAMES: [&str; 7] = ["Aoi", "Haru", "Kai", "Mio", "Ren", "Sora", "Yuki"];
const ITEMS: [&str; 5] = ["Sword", "Shield", "Potion", "Lantern", "Map"];
const SPELLS: [&str; 3] = ["Fire", "Heal", "Blink"];
const ITEM_COLUMNS: [&str; 5] = ["UserId", "ItemId", "ItemName", "Quantity", "UsageCount"];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub driver: driver::Options,
    /// Players to create, with five items each, if the database has none.
    #[arg(long, default_value_t = PLAYERS, value_parser = clap::value_parser!(u32).range(2..))]
    pub players: u32,
}

/// Gives `database` the game's tables and first players, unless it has them.
pub async fn load(endpoint: &str, database: &str) -> Result<()> {
    let target = Target {
        endpoints: vec![endpoint.to_owned()],
        connections: 1,
        credentials: Default::default(),
    };
    populate(&Client::open(&target, database, SCHEMA).await?[0], PLAYERS).await
}

async fn populate(client: &Client, players: u32) -> Result<()> {
    let any = client.query(client::query("SELECT UserId FROM Users LIMIT 1", [])).await?;
    if any.strings::<1>()?.is_empty() {
        for first in (1..=players).step_by(PLAYERS as usize) {
            let batch = (first..=players).take(PLAYERS as usize);
            client.write(batch.flat_map(|id| new_player(id.into())).collect()).await?;
        }
    }
    Ok(())
}

fn new_player(id: i64) -> Vec<Mutation> {
    let name = format!("{}{id}", NAMES[id as usize % NAMES.len()]);
    let user = [int(id), text(name), int(id % 4), int(id % 10)];
    let mut rows = vec![client::insert("Users", ["UserId", "UserName", "Job", "GuildId"], user)];
    let row_id = |name: &str| text(format!("{}-{id}", name.to_lowercase()));
    for (quantity, name) in (1..).zip(ITEMS) {
        let item = [int(id), row_id(name), text(name), int(quantity), int(0)];
        rows.push(client::insert("Items", ITEM_COLUMNS, item));
    }
    for name in SPELLS.into_iter().take(1 + id as usize % SPELLS.len()) {
        let spell = [int(id), row_id(name), text(name)];
        rows.push(client::insert("Spells", ["UserId", "SpellId", "SpellName"], spell));
    }
    rows
}

struct World {
    players: Vec<i64>,
    /// Sorted.
    items: Vec<String>,
}

impl World {
    fn check_each_item_once<'a>(&self, found: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let mut times: BTreeMap<&str, u32> = self.items.iter().map(|id| (&**id, 0)).collect();
        for id in found {
            *times.get_mut(id).with_context(|| format!("item {id} came from nowhere"))? += 1;
        }
        match times.into_iter().find(|&(_, times)| times != 1) {
            Some((id, times)) => bail!("a search found item {id} {times} times"),
            None => Ok(()),
        }
    }

    /// Reads every item at one timestamp, from the table or from an index.
    async fn search(&self, client: &Client, index: &str) -> Result<()> {
        let all = client::read("Items", &["ItemId"], client::prefix([]));
        let rows = client.read(ReadRequest { index: index.to_owned(), ..all }).await?;
        self.check_each_item_once(rows.strings()?.into_iter().map(|[id]| id))
    }
}

/// The table itself, and its two indexes.
const SEARCHES: [&str; 3] = ["", "ItemsById", "ItemQuantity"];

struct Player {
    client: Client,
    world: Arc<World>,
    /// Acknowledged hand-overs of each item, by its place in the world's list.
    handed: BTreeMap<usize, i64>,
}

impl Player {
    fn anyone(&self) -> i64 {
        self.world.players[fastrand::usize(..self.world.players.len())]
    }

    async fn hand_over(&mut self) -> Result<()> {
        let place = fastrand::usize(..self.world.items.len());
        let (id, receiver) = (&self.world.items[place], self.anyone());
        let sql = "SELECT UserId, ItemName, Quantity, UsageCount \
                   FROM Items@{FORCE_INDEX=ItemsById} WHERE ItemId = @id";
        let moved = self.client.read_modify_write(client::query(sql, [("id", text(id))]), |rows| {
            let rows = rows.strings()?;
            let [[owner, name, quantity, uses]] = rows[..] else {
                bail!("item {id} has {} owners", rows.len());
            };
            let uses = uses.parse::<i64>()? + 1;
            let item = [int(receiver), text(id), text(name), int(quantity.parse()?), int(uses)];
            Ok(vec![
                client::delete("Items", client::key([int(owner.parse()?), text(id)])),
                client::insert("Items", ITEM_COLUMNS, item),
            ])
        });
        moved.await?;
        *self.handed.entry(place).or_default() += 1;
        Ok(())
    }

    async fn look_at_inventory(&self) -> Result<()> {
        let player = self.anyone();
        let request = client::read("Items", &["UserId", "ItemId"], client::prefix([int(player)]));
        for [owner, id] in self.client.read(request).await?.strings()? {
            ensure!(owner.parse() == Ok(player), "player {player} was shown {owner}'s item {id}");
        }
        Ok(())
    }
}

impl Worker for Player {
    async fn step(&mut self) -> Result<&'static str> {
        match fastrand::u8(..100) {
            0..50 => self.hand_over().await.map(|()| "hand-over"),
            50..99 => self.look_at_inventory().await.map(|()| "inventory"),
            _ => {
                let index = SEARCHES[fastrand::usize(..SEARCHES.len())];
                self.world.search(&self.client, index).await.map(|()| "search")
            }
        }
    }
}

async fn usage_counts(client: &Client) -> Result<BTreeMap<String, i64>> {
    let rows = client.query(client::query("SELECT ItemId, UsageCount FROM Items", [])).await?;
    rows.strings()?.into_iter().map(|[id, uses]| Ok((id.to_owned(), uses.parse()?))).collect()
}

pub(super) async fn run(options: &Options, clients: Vec<Client>) -> Result<()> {
    let client = &clients[0];
    populate(client, options.players).await?;
    let players = client.query(client::query("SELECT UserId FROM Users", [])).await?;
    let players = players.strings()?.into_iter().map(|[id]| id.parse());
    let before = usage_counts(client).await?;
    ensure!(!before.is_empty(), "the players have no items to hand over");
    let world = Arc::new(World {
        players: players.collect::<Result<_, _>>()?,
        items: before.keys().cloned().collect(),
    });

    let player = |client| Player { client, world: world.clone(), handed: BTreeMap::new() };
    let players = clients.iter().cloned().cycle().take(options.driver.concurrency.into());
    let (report, players) = driver::run(&options.driver, players.map(player).collect()).await?;

    for index in SEARCHES {
        world.search(client, index).await?;
    }
    let after = usage_counts(client).await?;
    let mut total = 0;
    for (place, ((id, before), after)) in before.iter().zip(after.values()).enumerate() {
        let acknowledged: i64 = players.iter().filter_map(|each| each.handed.get(&place)).sum();
        let applied = after - before;
        ensure!(
            applied == acknowledged,
            "item {id} changed hands {applied} times, but {acknowledged} were acknowledged"
        );
        total += applied;
    }
    let items = world.items.len();
    let checked = format!("each of {items} items has one owner; {total} hand-overs applied once");
    report.print(checked, options.driver.json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_doubled_or_unknown_item_fails_a_search() {
        let world = World { players: vec![1], items: vec!["map".into(), "sword".into()] };
        let check = |found: &[&'static str]| {
            world.check_each_item_once(found.iter().copied()).map_err(|error| error.to_string())
        };
        assert_eq!(check(&["sword", "map"]), Ok(()));
        assert_eq!(check(&["map"]), Err("a search found item sword 0 times".into()));
        assert_eq!(check(&["map", "sword", "map"]), Err("a search found item map 2 times".into()));
        assert_eq!(check(&["map", "axe"]), Err("item axe came from nowhere".into()));
    }
}
