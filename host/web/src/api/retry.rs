//! Running what failed again, with other limits or with a fix.

use std::{str::FromStr, sync::Arc};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use creel_api::RetryJson;
use creel_client::{FixSpec, JobSpec, OptionValues, PreparedFix};
use creel_model::units::{Fuel, Size, Span, Vcores};
use creel_model::wire::user::{GetJob, LimitChanges};
use creel_model::{AppId, Context, Refusal, Result, refusal};
use creel_python::Python;
use tokio::task::spawn_blocking;

use super::uploads::as_typed;
use crate::{caller::HttpCaller, error::HttpResult, state::WebState};

/// Run the failed and unfinished tasks again under the same id
#[utoipa::path(
    post, path = "/apps/{id}/retry", operation_id = "retry",
    params(("id" = String, Path)),
    request_body(content = Option<RetryJson>),
    responses((status = 204, description = "It is open again.")),
)]
pub async fn retry(
    caller: HttpCaller,
    State(web): State<Arc<WebState>>,
    Path(app): Path<AppId>,
    body: String,
) -> HttpResult<StatusCode> {
    let request = match body.trim() {
        "" => RetryJson::default(),
        body => serde_json::from_str(body).map_err(|why| refusal!(Invalid, "{why}"))?,
    };
    let changes = LimitChanges {
        millicores: parse(&request.cpu.map(|cpu| cpu.to_string()))?.map(|Vcores(it)| it),
        memory: parse(&request.memory)?.map(|Size(it)| it),
        disk: parse(&request.disk)?.map(|Size(it)| it),
        fuel: parse(&request.fuel)?.map(|Fuel(it)| it),
        timeout: parse(&request.timeout)?.map(|Span(it)| it),
        retries: request.retries,
        master_memory: parse(&request.master_memory)?.map(|Size(it)| it),
    };
    // The folder stays locked until its files have been uploaded.
    let folder = match &request.folder {
        Some(name) => Some(web.uploads.lock_folder(&caller.user.name, name).await?),
        None if request.program.is_none() && request.input.is_empty() => None,
        None => return Err(refusal!(Invalid, "`program` and `input` need a `folder`").into()),
    };
    let base = folder.as_ref().map(|folder| folder.path.clone()).unwrap_or_default();
    let fix = prepare_fix(&caller, &web, app, request, base).await?;
    caller.client.retry_app(app, changes, fix).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn parse<T: FromStr<Err = Refusal>>(text: &Option<String>) -> Result<Option<T>> {
    text.as_deref().map(str::parse).transpose()
}

async fn prepare_fix(
    caller: &HttpCaller,
    web: &WebState,
    app: AppId,
    RetryJson { step, program, input, env, .. }: RetryJson,
    base: std::path::PathBuf,
) -> Result<Option<PreparedFix>> {
    let mut options = OptionValues::default();
    options.program = program.map(Into::into);
    options.set("input", input);
    options.set("env", env.iter().map(|(key, value)| format!("{key}={value}")).collect());
    let replacement: JobSpec = options.to_spec_in(&base)?;
    let Some(fix) = FixSpec::new(step, replacement, true)? else { return Ok(None) };
    let job = caller.client.call(GetJob(app)).await?;
    let failed = caller.client.failed_steps(app, &job).await?;
    let permit = web.uploads.expansion_permit().await?;
    let prepare = move || {
        let _permit = permit;
        let prepared = fix.prepare(&job, &failed, &|spec| Python::Confined.attach(spec));
        prepared.map(Some).map_err(|why| as_typed(why, &base))
    };
    spawn_blocking(prepare).await.context(|| "read the fix")?
}
