//! The description of a submission's body. The client parses the body itself, as a job file.

use std::collections::BTreeMap;

use utoipa::ToSchema;

/// Any key of a job file but `stdout` and `stderr`. The commonest are listed.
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
