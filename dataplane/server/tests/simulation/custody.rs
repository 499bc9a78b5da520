//! Checks of what the leaders have in their care: keys, files and prepared transactions.

use std::collections::BTreeSet;
use std::time::Duration;

use toji_encoding::KeyRange;
use toji_node::Inventory;
use toji_txn::Map;

use crate::world::{NEW_YEAR_2030, PATIENCE, World};

impl World {
    /// By node, of each pod that holds a lease now.
    fn inventories(&self) -> Vec<(u32, Inventory)> {
        let hosts = self.hosts().into_iter();
        let of_leaders = hosts.filter_map(|host| {
            let inventory = self.sim.inside(host.name, || host.pod.borrow().upgrade()?.inventory());
            Some((host.node, inventory??))
        });
        of_leaders.collect()
    }

    /// What must hold at every moment.
    pub fn check_custody(&self) {
        let inventories = self.inventories();
        assert!(inventories.is_sorted_by(|a, b| a.0 < b.0), "two pods hold one node's lease");
        let ranges = served(&inventories);
        assert!(ranges.is_sorted_by(|a, b| a.end <= b.start), "two nodes serve one key");
        let objects = self.instance.objects.borrow();
        for file in files(&inventories) {
            assert!(objects.has(&file), "{file} is in use, and is not in the bucket");
        }
    }

    /// Waits for a moment when each key has its owner, with no move or commit left halfway.
    pub fn check_nothing_is_left_halfway(&mut self) {
        self.wait_for("each key had an owner", |world| {
            let (inventories, all) = (world.inventories(), Map::all_keys());
            let reached = (served(&inventories).into_iter())
                .try_fold(all.start, |reached, range| {
                    (range.start == reached).then_some(range.end)
                });
            reached == Some(all.end)
                && inventories.iter().all(|own| own.1.prepared_transactions == 0)
        });
    }

    pub fn check_no_file_is_left_over(&mut self) {
        // A backup or a restore that was cut short keeps its files until it is taken for dead.
        let host = self.hosts().remove(0);
        let tend = self.sim.spawn(host.name, async move {
            let pod = host.pod.borrow().upgrade().unwrap();
            let tomorrow = NEW_YEAR_2030.plus(Duration::from_secs(86_400));
            while pod.ready().await.tend_backups(tomorrow).await.is_err() {}
        });
        self.wait_for("dead backups were cleared away", |_| tend.is_finished());
        let end = self.sim.elapsed() + PATIENCE;
        while self.instance.objects.borrow().names("tables") != files(&self.inventories()) {
            assert!(self.sim.elapsed() < end, "the bucket has files that no split refers to");
            self.pass(Duration::from_millis(200));
        }
    }
}

/// In order.
fn served(inventories: &[(u32, Inventory)]) -> Vec<KeyRange> {
    let mut ranges: Vec<_> = inventories.iter().flat_map(|own| own.1.served.clone()).collect();
    ranges.sort_by(|a, b| a.start.cmp(&b.start));
    ranges
}

fn files(inventories: &[(u32, Inventory)]) -> BTreeSet<String> {
    inventories.iter().flat_map(|own| &own.1.files).map(|file| format!("tables/{file}")).collect()
}
