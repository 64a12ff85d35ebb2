//! The bodies of a submission and of a retry. The client parses a submission's itself, as a job file.

use std::collections::BTreeMap;

use serde::Deserialize;
use utoipa::ToSchema;

/// Any key of a job file but `stderr`. The commonest are listed.
#[derive(ToSchema)]
#[schema(as = Job, rename_all = "kebab-case")]
pub struct JobSchema {
    #[schema(nullable = false)]
    pub program: Option<String>,
    #[schema(nullable = false)]
    pub args: Option<Vec<String>>,
    #[schema(nullable = false)]
    pub input: Option<Vec<String>>,
    #[schema(nullable = false)]
    pub output: Option<Vec<String>>,
    #[schema(nullable = false)]
    pub stdin: Option<String>,
    #[schema(nullable = false)]
    pub env: Option<BTreeMap<String, String>>,
    #[schema(nullable = false, examples("1-100"))]
    pub array: Option<String>,
    #[schema(nullable = false)]
    pub each_line: Option<String>,
    #[schema(nullable = false)]
    pub each_file: Option<String>,
    #[schema(nullable = false)]
    pub each_row: Option<String>,
    #[schema(nullable = false)]
    pub items: Option<Vec<String>>,
    #[schema(nullable = false, examples(json!({"seed": "1..100"})))]
    pub param: Option<BTreeMap<String, String>>,
    #[schema(nullable = false)]
    pub mapper: Option<String>,
    #[schema(nullable = false)]
    pub reducer: Option<String>,
    #[schema(nullable = false)]
    pub cache: Option<bool>,
    #[schema(nullable = false)]
    pub cpu: Option<f64>,
    #[schema(nullable = false, examples("64MiB"))]
    pub memory: Option<String>,
    #[schema(nullable = false, examples("10m"))]
    pub timeout: Option<String>,
    #[schema(nullable = false)]
    pub retries: Option<u32>,
    #[schema(nullable = false)]
    pub name: Option<String>,
    #[schema(nullable = false)]
    pub queue: Option<String>,
    #[schema(nullable = false, no_recursion)]
    pub steps: Option<BTreeMap<String, JobSchema>>,
}

/// What a retry changes. It may change nothing.
#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[schema(as = Retry)]
pub struct RetryJson {
    /// The folder of uploads in which the paths of `program` and `input` start.
    pub folder: Option<String>,
    /// The only step whose program, inputs and variables change.
    pub step: Option<String>,
    pub program: Option<String>,
    #[serde(default)]
    pub input: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub cpu: Option<f64>,
    #[schema(examples("2GiB"))]
    pub memory: Option<String>,
    pub disk: Option<String>,
    pub fuel: Option<String>,
    #[schema(examples("10m"))]
    pub timeout: Option<String>,
    pub retries: Option<u32>,
    pub master_memory: Option<String>,
}
