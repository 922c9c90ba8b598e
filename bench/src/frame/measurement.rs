//! One row of the table.

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    PerSecond,
    Bytes,
    Count,
    /// CPU seconds per second.
    Cores,
}

impl Unit {
    pub fn format(self, value: f64) -> String {
        match self {
            Self::Seconds if value.abs() < 1.0 => format!("{:.2} ms", value * 1e3),
            Self::Seconds => format!("{value:.2} s"),
            Self::PerSecond => format!("{value:.0}/s"),
            Self::Bytes => format!("{:.0} kB", value / 1024.0),
            Self::Count => format!("{value:.0}"),
            Self::Cores => format!("{:.2}% of a core", value * 100.0),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    /// A limit on our own value, in the measurement's unit.
    AtMost(f64),
    /// Limits on ours divided by the reference.
    RatioAtMost(f64),
    RatioAtLeast(f64),
}

pub struct Measurement {
    pub name: String,
    pub unit: Unit,
    pub ours: f64,
    /// The peer or floor: what it is, and its value.
    pub reference: Option<(String, f64)>,
    pub target: Option<Target>,
}

impl Measurement {
    pub fn new(name: impl Into<String>, unit: Unit, ours: f64) -> Self {
        Self { name: name.into(), unit, ours, reference: None, target: None }
    }

    pub fn against(mut self, reference: &str, value: f64) -> Self {
        self.reference = Some((reference.into(), value));
        self
    }

    pub fn target(mut self, target: Target) -> Self {
        self.target = Some(target);
        self
    }

    /// `None` also for a difference that noise has made negative: its ratio means nothing.
    pub fn ratio(&self) -> Option<f64> {
        let (_, reference) = self.reference.as_ref()?;
        (*reference > 0.0 && self.ours >= 0.0).then(|| self.ours / reference)
    }

    /// `None` where there is no target. A ratio that could not be taken meets none.
    pub fn is_met(&self) -> Option<bool> {
        self.target.map(|target| match target {
            Target::AtMost(limit) => self.ours <= limit,
            Target::RatioAtMost(limit) => self.ratio().is_some_and(|ratio| ratio <= limit),
            Target::RatioAtLeast(limit) => self.ratio().is_some_and(|ratio| ratio >= limit),
        })
    }
}
