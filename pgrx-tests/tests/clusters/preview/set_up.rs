//! Random trees and publications, in the schemas `s0` to `s2`.

use fastrand::Rng;
use partrep_tests::Cluster;

use super::leave_detach_pending;

/// A table at depth N is partitioned by `kN`. Filters read `id` or `v`, and updates change `w`.
const COLUMNS: [&str; 6] = ["id", "k0", "k1", "k2", "v", "w"];
const KEY: &str = "id, k0, k1, k2";
const FILTERS: [&str; 5] = ["id > 2", "id % 2 = 0", "id = 1 OR k0 = 1", "v < 20", "id <> 3 AND k1 = 0"];

pub struct Table {
    pub name: String,
    pub keys: [u32; 3],
    pub partitioned: bool,
    pub foreign: bool,
    unlogged: bool,
    parent: Option<String>,
    depth: usize,
}

pub struct SetUp {
    rng: Rng,
    major: u32,
    /// How `g` is generated, if the tables have it.
    generated: Option<&'static str>,
    pub tables: Vec<Table>,
    pub publications: Vec<String>,
    pub detach_pending: bool,
    pub script: String,
}

impl SetUp {
    pub fn build(publisher: &Cluster, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let major = publisher.major();
        let generated = [None, None, None, Some("STORED"), Some(if major >= 18 { "VIRTUAL" } else { "STORED" })];
        let mut set_up = Self {
            generated: generated[rng.usize(..generated.len())],
            rng,
            major,
            tables: Vec::new(),
            publications: Vec::new(),
            detach_pending: false,
            script: "CREATE SCHEMA s0; CREATE SCHEMA s1; CREATE SCHEMA s2;\n".into(),
        };
        let keyed = set_up.chance(50);
        set_up.add_table(None, 0, [0; 3], keyed);
        set_up.add_plain_tables();
        for number in 0..set_up.rng.u32(1..=3) {
            set_up.add_publication(format!("p{number}"));
        }
        publisher.run(&set_up.script);
        if set_up.chance(12) {
            let table = &set_up.tables[set_up.rng.usize(..set_up.tables.len())];
            if let Some(parent) = &table.parent {
                // The check that a detach would add is wrong for children with another order of columns.
                let bounds: Vec<_> = (0..table.depth).map(|at| format!("k{at} = {}", table.keys[at])).collect();
                publisher.run(&format!("ALTER TABLE {} ADD CHECK ({})", table.name, bounds.join(" AND ")));
                leave_detach_pending(publisher, parent, &table.name);
                set_up.script += &format!("-- The detach of {} is pending.", table.name);
                set_up.detach_pending = true;
            }
        }
        set_up
    }

    pub fn tear_down(&self, publisher: &Cluster) {
        publisher.run(&format!("DROP PUBLICATION {}; DROP SCHEMA s0, s1, s2 CASCADE", self.publications.join(", ")));
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn new_name(&mut self) -> String {
        format!("s{}.t{}", self.rng.u32(..5).saturating_sub(2), self.tables.len())
    }

    /// In any order, sometimes with a column to drop.
    fn column_definitions(&mut self) -> String {
        let mut columns = Vec::from(COLUMNS.map(|name| format!("{name} int NOT NULL")));
        columns.extend(self.generated.map(|how| format!("g int GENERATED ALWAYS AS (id * 2) {how}")));
        if self.chance(25) {
            columns.push("gone int".into());
        }
        self.rng.shuffle(&mut columns);
        columns.join(", ")
    }

    /// In a `keyed` tree the root has a primary key.
    fn add_table(&mut self, parent: Option<&str>, depth: usize, keys: [u32; 3], keyed: bool) {
        let (name, columns) = (self.new_name(), self.column_definitions());
        let partitioned = depth == 0 || depth < 3 && self.chance(30);
        let foreign = !partitioned && !keyed && self.generated.is_none() && self.chance(12);
        let unlogged = !partitioned && !foreign && self.chance(8);
        self.script += &match (partitioned, foreign, unlogged) {
            (true, ..) => format!("CREATE TABLE {name} ({columns}) PARTITION BY LIST (k{depth});"),
            (_, true, _) => format!("CREATE FOREIGN TABLE {name} ({columns}) SERVER nowhere;"),
            (.., true) => format!("CREATE UNLOGGED TABLE {name} ({columns});"),
            _ => format!("CREATE TABLE {name} ({columns});"),
        };
        if columns.contains("gone") {
            self.script += &format!("ALTER TABLE {name} DROP gone;");
        }
        if keyed && depth == 0 {
            self.script += &format!("ALTER TABLE {name} ADD PRIMARY KEY ({KEY});");
        }
        if !foreign {
            self.add_identity(&name, !keyed && !partitioned, partitioned);
        }
        if let Some(parent) = parent {
            self.script +=
                &format!("ALTER TABLE {parent} ATTACH PARTITION {name} FOR VALUES IN ({});", keys[depth - 1]);
        }
        self.script += "\n";
        let parent = parent.map(str::to_owned);
        self.tables.push(Table { name: name.clone(), keys, partitioned, foreign, unlogged, parent, depth });
        for value in 0..if partitioned { self.rng.u32(1..=3) } else { 0 } {
            let mut keys = keys;
            keys[depth] = value;
            self.add_table(Some(&name), depth + 1, keys, keyed);
        }
    }

    fn add_identity(&mut self, name: &str, may_add_key: bool, partitioned: bool) {
        if may_add_key && self.chance(60) {
            let deferrable = if self.chance(10) { "DEFERRABLE" } else { "" };
            self.script += &format!("ALTER TABLE {name} ADD PRIMARY KEY (id) {deferrable};");
        }
        let index = format!("index{}", self.tables.len());
        self.script += &match self.rng.u32(..20) {
            0..4 => format!("ALTER TABLE {name} REPLICA IDENTITY FULL;"),
            4 => format!("ALTER TABLE {name} REPLICA IDENTITY NOTHING;"),
            5..8 if !partitioned => format!(
                "CREATE UNIQUE INDEX {index} ON {name} (v, id) INCLUDE (w);
                 ALTER TABLE {name} REPLICA IDENTITY USING INDEX {index};"
            ),
            _ => String::new(),
        };
    }

    /// A plain table, perhaps with a child by inheritance.
    fn add_plain_tables(&mut self) {
        let mut inherits = String::new();
        for _ in 0..self.rng.u32(..3) {
            let name = self.new_name();
            let columns =
                if inherits.is_empty() { self.column_definitions().replace("gone", "kept") } else { String::new() };
            self.script += &format!("CREATE TABLE {name} ({columns}) {inherits};");
            self.add_identity(&name, true, false);
            inherits = format!("INHERITS ({name})");
            let (partitioned, foreign, unlogged) = (false, false, false);
            self.tables.push(Table { name, keys: [0; 3], partitioned, foreign, unlogged, parent: None, depth: 0 });
        }
    }

    fn column_list(&mut self) -> String {
        let listable = self.major >= 18 && self.generated == Some("STORED") && self.chance(50);
        let list = [KEY, "id, k0, k1, k2, v, w", "id, k0, k1, k2, v, w", "w, id", "v, w"][self.rng.usize(..5)];
        format!("({list}{})", if listable { ", g" } else { "" })
    }

    fn add_publication(&mut self, name: String) {
        let via_root = self.chance(55);
        let mut objects: Vec<_> =
            (0..3).filter(|_| self.chance(12)).map(|schema| format!("TABLES IN SCHEMA s{schema}")).collect();
        let may_list = objects.is_empty();
        for at in 0..self.tables.len() {
            let Table { partitioned, foreign, unlogged, .. } = self.tables[at];
            if foreign || unlogged || !self.chance(if partitioned { 40 } else { 20 }) {
                continue;
            }
            let may_narrow = via_root || !partitioned;
            let list = if may_narrow && may_list && self.chance(25) { self.column_list() } else { String::new() };
            let filter = FILTERS[self.rng.usize(..FILTERS.len())];
            let filter = if may_narrow && self.chance(45) { format!("WHERE ({filter})") } else { String::new() };
            objects.push(format!("TABLE ONLY {} {list} {filter}", self.tables[at].name));
        }
        let target = match objects.is_empty() {
            _ if self.chance(12) => "FOR ALL TABLES".into(),
            true => String::new(),
            false => format!("FOR {}", objects.join(", ")),
        };
        let all = self.chance(50);
        let actions = ["insert", "update", "delete", "truncate"].into_iter().filter(|_| all || self.chance(50));
        let actions = actions.collect::<Vec<_>>().join(", ");
        let stored = if self.major >= 18 && self.chance(40) { ", publish_generated_columns = stored" } else { "" };
        self.script += &format!(
            "CREATE PUBLICATION {name} {target} WITH (publish = '{actions}', publish_via_partition_root = {via_root}{stored});\n"
        );
        self.publications.push(name);
    }
}
