//! Settings, layered as defaults, `graphwire.toml` and the environment.

use std::{collections::HashMap, ffi::OsString, path::Path};

use anyhow::{Context, ensure};
use config::{Config, ConfigError, Environment, File, FileFormat};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};

use super::typed;
use crate::{
    auth::JwtSettings,
    model,
    model::http::is_loopback,
    python,
    runs::{BrowserMessages, Limits},
};

const DEFAULT_FILE: &str = "graphwire.toml";
const DEFAULT_STORE: &str = "sqlite:graphwire.db";

/// All that can be set. `docs/settings.md` describes each.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The address to listen on.
    pub host: String,
    /// The port; 0 picks a free one.
    pub port: u16,
    /// `sqlite:PATH` or `postgres://...`.
    pub store: SecretString,
    /// Each `key` or `name:key`.
    #[serde(deserialize_with = "list")]
    pub api_keys: Vec<SecretString>,
    /// The origins whose pages may call the server.
    #[serde(deserialize_with = "list")]
    pub cors_origins: Vec<String>,
    /// Says that something in front of the server checks callers.
    pub no_auth: bool,
    /// How to check JWTs.
    pub jwt: JwtSettings,
    /// The messages that the holder of a ticket or a JWT may write.
    pub browser_messages: BrowserMessages,
    /// Bounds on callers and runs.
    pub limits: Limits,
    /// Model endpoints by name.
    pub models: model::Settings,
    /// How Python graphs are run.
    pub python: python::Settings,
    /// What is logged, and how.
    pub log: LogSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 8080,
            store: DEFAULT_STORE.into(),
            api_keys: Vec::new(),
            cors_origins: Vec::new(),
            no_auth: false,
            jwt: JwtSettings::default(),
            browser_messages: BrowserMessages::default(),
            limits: Limits::default(),
            models: model::Settings::default(),
            python: python::Settings::default(),
            log: LogSettings::default(),
        }
    }
}

/// The `[log]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    /// `error`, `warn`, `info` (the default), `debug` (a line for each request) or `trace`.
    pub level: Option<String>,
    /// By default text on a terminal, and JSON anywhere else.
    pub format: Option<LogFormat>,
}

/// How a log line is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    /// For people.
    Text,
    /// One object to a line, with the fields that Cloud Logging reads.
    Json,
}

/// A list, or its items in one text with commas between.
fn list<'de, D: Deserializer<'de>, T: From<String>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of texts, or one text with commas")]
    enum Given {
        Joined(String),
        Items(Vec<String>),
    }
    let items = match Given::deserialize(deserializer)? {
        Given::Joined(text) => text.split(',').map(str::to_owned).collect(),
        Given::Items(items) => items,
    };
    Ok(items
        .iter()
        .map(|item| item.trim())
        .filter(|item| !item.is_empty())
        .map(|item| item.to_owned().into())
        .collect())
}

/// A syntax error's place and cause, without the line that it quotes, which may hold a credential.
fn without_excerpt(error: ConfigError) -> anyhow::Error {
    let is_excerpt = |line: &str| line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|');
    anyhow::anyhow!(error.to_string().lines().filter(|line| !is_excerpt(line)).collect::<Vec<_>>().join(": "))
}

impl Settings {
    /// Reads `file`, or else `graphwire.toml` if there is one, and lays the environment over it.
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        let path = file.unwrap_or(Path::new(DEFAULT_FILE));
        let text = if file.is_some() || path.exists() {
            std::fs::read_to_string(path)
                .with_context(|| format!("Cannot read the settings file {}", path.display()))?
        } else {
            String::new()
        };
        Self::layer(&text, std::env::vars_os())
            .with_context(|| format!("Bad settings in {} or in a GRAPHWIRE_ variable", path.display()))
    }

    fn layer(file: &str, given: impl Iterator<Item = (OsString, OsString)>) -> anyhow::Result<Self> {
        let mut variables = HashMap::new();
        for (name, value) in given {
            let Some(name) = name.to_str().filter(|name| *name == "PORT" || name.starts_with("GRAPHWIRE_")) else {
                continue;
            };
            let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?.trim();
            if !(value.is_empty() || is_service_link(name, value)) {
                variables.insert(name.to_owned(), value.to_owned());
            }
        }
        for (short, long) in [("PORT", "GRAPHWIRE_PORT"), ("GRAPHWIRE_PYTHON", "GRAPHWIRE_PYTHON__INTERPRETER")] {
            if let Some(value) = variables.remove(short) {
                variables.entry(long.into()).or_insert(value);
            }
        }
        let environment = Environment::with_prefix("GRAPHWIRE").prefix_separator("_").separator("__");
        let layers = Config::builder()
            .add_source(File::from_str(file, FileFormat::Toml))
            .add_source(environment.source(Some(variables.into_iter().collect())));
        typed::read(layers.build().map_err(without_excerpt)?)
    }

    pub(crate) fn has_credentials(&self) -> bool {
        !self.api_keys.is_empty() || self.jwt.is_set()
    }

    /// Whether anyone who can reach the server may use it, so that only this machine must be able to.
    pub(super) fn is_private(&self) -> bool {
        !self.has_credentials() && !self.no_auth
    }

    pub(super) fn check_exposure(&self) -> anyhow::Result<()> {
        ensure!(
            !self.is_private() || is_loopback(&self.host),
            "With no credentials, anyone who can reach {} could run your graphs. Set GRAPHWIRE_API_KEYS, or pass \
             --no-auth if something in front of the server checks callers.",
            self.host
        );
        Ok(())
    }

    /// Cloud Run, like Knative, names the service in `K_SERVICE`.
    pub(super) fn check_store_lasts(&self) -> anyhow::Result<()> {
        ensure!(
            std::env::var_os("K_SERVICE").is_none() || self.store.expose_secret() != DEFAULT_STORE,
            "On Cloud Run, the default store would lose every thread with its instance. Set GRAPHWIRE_STORE to \
             `postgres://...`, or to `sqlite:/tmp/graphwire.db` for a trial."
        );
        Ok(())
    }
}

/// Kubernetes sets such variables for each service whose name begins with `graphwire`, as that of its database may.
fn is_service_link(name: &str, value: &str) -> bool {
    let is_address = name.ends_with("_PORT") && value.contains("://");
    !name.contains("__") && (is_address || name.contains("_SERVICE_") || name.contains("_PORT_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layer(file: &str, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
        Settings::layer(file, variables).map_err(|error| error.to_string())
    }

    #[test]
    fn the_environment_is_laid_over_the_file() {
        let file = "\u{feff}port = 1\r\nhost = 'h'\r\ncors_origins = ['a']\r\n[limits]\r\nlive_runs = 2\r\n";
        let variables =
            [("PORT", "3"), ("GRAPHWIRE_LIMITS__HEARTBEAT_MS", " 4\r"), ("GRAPHWIRE_API_KEYS", "007, b:c,")];
        let Settings { port, host, limits, api_keys, cors_origins, .. } = layer(file, &variables).unwrap();
        assert_eq!((port, &*host, limits.live_runs, limits.heartbeat_ms), (3, "h", 2, 4));
        assert_eq!((api_keys.len(), cors_origins), (2, vec!["a".to_owned()]));
    }

    #[test]
    fn an_unknown_key_is_named() {
        assert!(layer("[limits]\nlive_run = 2", &[]).unwrap_err().contains("live_run"));
        assert!(layer("", &[("GRAPHWIRE_API_KEY", "k")]).unwrap_err().contains("api_key`"));
    }

    #[test]
    fn a_mistake_is_placed_without_quoting_a_credential() {
        for (error, place) in [
            (layer("port = 1\napi_keys = ['hunter2' 'hunter2']", &[]), "line 2, column 23: missing comma"),
            (layer("store = \"postgres://me:hunter2@host/db", &[]), "line 1"),
            (layer("[models]\ndefault = 'hunter2'", &[]), "`models.default`"),
            (layer("", &[("GRAPHWIRE_JWT", "a\", expected hunter2")]), "`jwt`"),
            (layer("", &[("GRAPHWIRE_NO_AUTH", "hunter2")]), "`no_auth`"),
            (layer("", &[("GRAPHWIRE_PORT", "hunter2")]), "`port`"),
        ] {
            let error = error.unwrap_err();
            assert!(error.contains(place) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_wrong_log_format_is_told_the_right_ones() {
        assert_eq!(layer("log.format = 'json'", &[]).unwrap().log.format, Some(LogFormat::Json));
        assert!(layer("log.format = 'JSON'", &[]).unwrap_err().contains("expected `text` or `json`"));
    }

    #[test]
    fn a_value_of_the_wrong_type_is_named_from_the_file_and_the_environment() {
        let (numbers, truths) = (&["80.7", "-1", "true", "1e30", "nan", "[1]"][..], &["2", "0.5", "[true]"][..]);
        for (key, wrong, expected) in [
            ("port", &["80.7", "70000", "true"][..], "a whole number from 0 to 65535"),
            ("limits.live_runs", numbers, "a whole number"),
            ("limits.recursion_limit", numbers, "a whole number"),
            ("models.a.retries", numbers, "a whole number"),
            ("python.workers", numbers, "a whole number"),
            ("no_auth", truths, "`true` or `false`"),
            ("models.a.usage", truths, "`true` or `false`"),
            ("limits", &["5", "[1, 2]"], "a table"),
            ("models", &["5", "[]"], "a table"),
        ] {
            let name = format!("GRAPHWIRE_{}", key.replace('.', "__").to_uppercase());
            for value in wrong {
                for error in [layer(&format!("{key} = {value}"), &[]), layer("", &[(&name, value)])] {
                    let error = error.unwrap_err();
                    assert!(error.starts_with(&format!("`{key}`: expected {expected}")), "{value}: {error}");
                }
            }
        }
    }

    #[test]
    fn nothing_is_turned_into_text() {
        let texts = ["host", "store", "jwt.secret", "models.a.api_key", "python.interpreter", "log.level"];
        for key in texts.into_iter().chain(["log.format", "browser_messages", "api_keys", "cors_origins"]) {
            for value in ["1", "4711", "true", "[4711]", "{text = 4711}"] {
                let error = layer(&format!("{key} = {value}"), &[]).unwrap_err();
                assert!(error.starts_with(&format!("`{key}`: expected ")) && !error.contains("4711"), "{error}");
            }
        }
    }

    #[test]
    fn a_variable_spells_a_value_as_people_type_it() {
        for (truth, spellings) in
            [(true, ["true", "True", " 1 ", "yes", "ON"]), (false, ["false", "FALSE", "0", "no", "off"])]
        {
            for spelling in spellings {
                assert_eq!(layer("", &[("GRAPHWIRE_NO_AUTH", spelling)]).unwrap().no_auth, truth, "{spelling}");
            }
        }
        let settings = layer("", &[("PORT", " 8081\r\n"), ("GRAPHWIRE_MODELS__A__MODEL", "3.50")]).unwrap();
        assert_eq!((settings.port, settings.models.0["a"].model.as_deref()), (8081, Some("3.50")));
    }

    #[test]
    fn the_variables_of_a_kubernetes_service_are_not_settings() {
        let links = [
            ("GRAPHWIRE_PORT", "tcp://10.0.0.1:80"),
            ("GRAPHWIRE_SERVICE_HOST", "h"),
            ("GRAPHWIRE_PORT_80_TCP_PORT", "80"),
            ("GRAPHWIRE_POSTGRESQL_SERVICE_HOST", "h"),
            ("GRAPHWIRE_POSTGRESQL_PORT", "tcp://10.0.0.2:5432"),
            ("GRAPHWIRE_POSTGRESQL_PORT_5432_TCP_PROTO", "tcp"),
            ("GRAPHWIRE_STATSD_PORT", "udp://10.0.0.3:8125"),
        ];
        assert_eq!(layer("", &links).unwrap().port, 8080);
        assert!(layer("", &[("GRAPHWIRE_MODELS__MY_SERVICE_A__MODLE", "m")]).unwrap_err().contains("modle"));
    }

    #[test]
    fn a_setting_that_is_not_utf8_is_refused_rather_than_left_at_its_default() {
        let with = |name: &str| {
            let latin_1 = std::os::unix::ffi::OsStringExt::from_vec(b"sqlite:caf\xe9.db".into());
            Settings::layer("", [(name.into(), latin_1)].into_iter())
        };
        assert!(with("GRAPHWIRE_STORE").unwrap_err().to_string().contains("GRAPHWIRE_STORE"));
        assert!(with("OTHER").is_ok());
    }
}
