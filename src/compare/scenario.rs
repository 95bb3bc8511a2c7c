//! The conditions of a comparison: defaults, then a file, then flags.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use config::{Config, File, FileFormat};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::model::{Instance, Price, Traffic};
use crate::server::typed;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub measure: Measure,
    pub traffic: Traffic,
    pub instance: Instance,
    pub prices: IndexMap<String, Price>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Measure {
    /// Timed runs for each strategy. Left out, it depends on what a run takes and may cost.
    pub runs: Option<u32>,
    /// Runs in flight for each strategy.
    pub concurrency: Option<u32>,
    pub rtt_ms: f64,
    pub faults: bool,
}

impl Measure {
    pub fn rtt(&self) -> Duration {
        Duration::from_secs_f64(self.rtt_ms / 1000.0)
    }
}

impl Scenario {
    /// `flags` are dotted keys, each with the value given on the command line, if any.
    pub fn load(file: Option<&Path>, flags: &[(&str, Option<String>)]) -> Result<Self> {
        let mut layers = Config::builder().add_source(File::from_str(include_str!("scenario.toml"), FileFormat::Toml));
        if let Some(path) = file {
            let text = std::fs::read_to_string(path).with_context(|| format!("Cannot read {}", path.display()))?;
            layers = layers.add_source(File::from_str(&text, FileFormat::Toml));
        }
        for (key, value) in flags {
            layers = layers.set_override_option(*key, value.clone())?;
        }
        let mut scenario: Self =
            layers.build().map_err(Into::into).and_then(typed::read).context("The scenario is not valid")?;
        scenario.prices.sort_by(|a, left, b, right| (left.meter, a).cmp(&(right.meter, b)));
        scenario.check()?;
        Ok(scenario)
    }

    fn check(&self) -> Result<()> {
        let Self { measure, traffic, instance, prices } = self;
        for (key, value, low, high) in [
            ("measure.runs", measure.runs.map_or(5.0, f64::from), 5.0, 100_000.0),
            ("measure.concurrency", measure.concurrency.map_or(1.0, f64::from), 1.0, 500.0),
            ("measure.rtt_ms", measure.rtt_ms, 0.0, 2000.0),
            ("traffic.visits_per_day", traffic.visits_per_day, 1.0, 1e6),
            ("traffic.turns_per_visit", traffic.turns_per_visit, 1.0, 100.0),
            ("traffic.think_seconds", traffic.think_seconds, 0.0, 3600.0),
            ("traffic.linger_seconds", traffic.linger_seconds, 0.0, 86_400.0),
            ("instance.vcpu", instance.vcpu, 0.01, 64.0),
            ("instance.memory_gib", instance.memory_gib, 0.01, 512.0),
            ("instance.disk_gb", instance.disk_gb, 0.0, 1000.0),
            ("instance.concurrency", f64::from(instance.concurrency), 1.0, 1e6),
            ("instance.cold_start_seconds", instance.cold_start_seconds, 0.0, 600.0),
            ("instance.keep_warm_seconds", instance.keep_warm_seconds, 0.0, 86_400.0),
        ] {
            ensure!((low..=high).contains(&value), "`{key}` is {value}; it must be from {low} to {high}.");
        }
        ensure!(
            traffic.visits_per_day * traffic.turns_per_visit <= 1e7,
            "The model plays at most 10 million turns a day; lower `traffic.visits_per_day` or `traffic.turns_per_visit`."
        );
        let amount = |value: &f64| (0.0..1e15).contains(value);
        let weights = &traffic.hourly_weights;
        ensure!(
            weights.len() == 24 && weights.iter().all(amount) && weights.iter().sum::<f64>() > 0.0,
            "`traffic.hourly_weights` must be 24 numbers, none negative and not all zero."
        );
        for (name, price) in prices {
            ensure!(
                price.amounts().iter().all(amount),
                "`prices.{name}` holds an amount that is negative or too large."
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str, flags: &[(&str, Option<String>)]) -> Result<Scenario, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Scenario::load(Some(file.path()), flags).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn flags_win_over_a_file_and_a_file_over_the_defaults() {
        let text = "\u{feff}[traffic]\r\nthink_seconds = 9\r\nseed = 4\r\n[prices.fargate]\r\nvcpu_second = 0.5\r\n";
        let scenario = load(text, &[("traffic.seed", Some("7".into())), ("traffic.think_seconds", None)]).unwrap();
        assert_eq!((scenario.traffic.seed, scenario.traffic.think_seconds), (7, 9.0));
        let fargate = &scenario.prices["fargate"];
        assert_eq!((fargate.vcpu_second, fargate.gib_second), (0.5, 0.000001235));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, named) in [
            ("[traffic]\nthink_secs = 9", "think_secs"),
            ("[measure]\nruns = 7.5", "`measure.runs`: expected a whole number"),
            ("[measure]\nrtt_ms = true", "`measure.rtt_ms`: expected a number"),
            ("[traffic]\nthink_seconds = -1", "`traffic.think_seconds` is -1"),
            ("[traffic]\nvisits_per_day = nan", "`traffic.visits_per_day` is NaN"),
            ("[traffic]\nhourly_weights = [1, 2]", "24 numbers"),
            ("[prices.fargate]\ngib_second = -1", "`prices.fargate`"),
            ("[prices.fargate]\nmeter = 'always-on'", "`always_on`"),
            ("[prices.mine]\nlabel = 'Mine'\nsource = 'contract'", "meter"),
        ] {
            let error = load(text, &[]).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }
}
