//! Watches one kind with kube-runtime, and decodes its objects straight into Landfall's slim types.
//!
//! A watch that breaks is resumed, with backoff. It gives up with the API server's own words when
//! it is refused, or when its requests keep failing, so that no wait ends in a bare timeout.

use std::borrow::Cow;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use backon::ExponentialBuilder;
use futures::StreamExt;
use kube::core::{
    ApiResource, DynamicObject, DynamicResourceScope, GroupVersion, ObjectMeta, Resource,
};
use kube::runtime::WatchStreamExt;
use kube::runtime::utils::ResetTimerBackoff;
use kube::runtime::watcher::{self, Event, ExponentialBackoff};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::cluster::client::api::{Api, ApiError, ApiResult};
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Kind, Meta, Node, Objects, ResourceSlice};
use crate::k8s::pod::Pod;
use crate::util::error::with_causes;

/// kube's default starts at 800 ms, which is longer than a whole scenario.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();
/// A failure that comes this long after the last one starts the backoff, and the count, anew.
const HEALTHY_PERIOD: Duration = Duration::from_secs(60);
/// With [`BACKOFF`], this many failures in a row take about three seconds.
const MAX_FAILED_REQUESTS: usize = 6;

/// What a watch has seen.
pub enum Change {
    /// An object was created or updated.
    Stored(Object),
    Deleted(Object),
    /// These are now all the objects of the kind.
    Listed(Objects),
}

/// An object of one of the watched kinds.
#[derive(Debug, Clone)]
pub enum Object {
    Node(Arc<Node>),
    Pod(Arc<Pod>),
    Controller(Arc<Controller>),
    Slice(Arc<ResourceSlice>),
}

impl Object {
    pub fn meta(&self) -> &Meta {
        match self {
            Self::Node(node) => &node.metadata,
            Self::Pod(pod) => &pod.metadata,
            Self::Controller(controller) => &controller.metadata,
            Self::Slice(slice) => &slice.metadata,
        }
    }

    pub fn insert_into(self, objects: &mut Objects) {
        match self {
            Self::Node(node) => {
                objects.nodes.insert(node.metadata.name.clone(), node);
            }
            Self::Pod(pod) => {
                objects.pods.insert(pod.metadata.uid.clone(), pod);
            }
            Self::Controller(controller) => {
                objects
                    .controllers
                    .insert(controller.metadata.uid.clone(), controller);
            }
            Self::Slice(slice) => {
                objects
                    .slices
                    .get_or_insert_default()
                    .insert(slice.metadata.name.clone(), slice);
            }
        }
    }

    /// Tells a controller its kind, which the items of a list leave out.
    fn with_kind(mut self, kind: Kind) -> Self {
        if let Self::Controller(controller) = &mut self {
            Arc::make_mut(controller).kind = kind;
        }
        self
    }
}

/// Whether `error` only says that the cluster has no ResourceSlices, or hides them. Older clusters
/// lack the kind, and no check depends on reading it.
pub fn is_missing_optional_kind(kind: Kind, error: &ApiError) -> bool {
    kind == Kind::ResourceSlice
        && matches!(
            error,
            ApiError::Status {
                code: 403 | 404,
                ..
            }
        )
}

/// Calls `on_change` for every change to the objects of `kind`, starting with a list of them all.
///
/// It returns `Ok` only for an optional kind that the cluster lacks.
pub async fn watch(api: &Api, kind: Kind, on_change: impl Fn(Change)) -> ApiResult<()> {
    match kind {
        Kind::Node => watch_as::<Node>(api, kind, on_change).await,
        Kind::Pod => watch_as::<Pod>(api, kind, on_change).await,
        Kind::ResourceSlice => watch_as::<ResourceSlice>(api, kind, on_change).await,
        Kind::DaemonSet | Kind::Deployment | Kind::StatefulSet | Kind::Job | Kind::ReplicaSet => {
            watch_as::<Controller>(api, kind, on_change).await
        }
    }
}

async fn watch_as<T: SlimType>(api: &Api, kind: Kind, on_change: impl Fn(Change)) -> ApiResult<()> {
    let resource = kube::Api::<Watched<T>>::all_with(api.kube_client(), &api_resource(kind));
    let backoff = ResetTimerBackoff::new(ExponentialBackoff::from(BACKOFF), HEALTHY_PERIOD);
    let mut events = pin!(watcher::watcher(resource, watcher::Config::default()).backoff(backoff));
    let mut listed = Objects::default();
    let mut failures = Failures::default();

    while let Some(event) = events.next().await {
        let change = match event {
            Ok(Event::Init) => {
                listed = Objects::default();
                continue;
            }
            Ok(Event::InitApply(watched)) => {
                watched.object.with_kind(kind).insert_into(&mut listed);
                continue;
            }
            Ok(Event::InitDone) => Change::Listed(std::mem::take(&mut listed)),
            Ok(Event::Apply(watched)) => Change::Stored(watched.object.with_kind(kind)),
            Ok(Event::Delete(watched)) => Change::Deleted(watched.object),
            Err(error) => {
                tracing::debug!(kind = kind.name(), %error, "watch failed");
                match failures.record(kind, error) {
                    Err(error) if is_missing_optional_kind(kind, &error) => return Ok(()),
                    outcome => outcome?,
                }
                continue;
            }
        };
        failures = Failures::default();
        on_change(change);
    }
    unreachable!("a watcher with unlimited backoff never ends")
}

/// Counts the requests that have failed since the last change arrived.
#[derive(Default)]
struct Failures {
    count: usize,
    last: Option<tokio::time::Instant>,
}

impl Failures {
    /// Returns the error if trying again is pointless.
    fn record(&mut self, kind: Kind, error: watcher::Error) -> ApiResult<()> {
        let cause = match error {
            watcher::Error::InitialListFailed(cause) | watcher::Error::WatchStartFailed(cause) => {
                cause
            }
            // kube would skip an event that it can't decode, and the copy would stay wrong.
            watcher::Error::WatchFailed(cause @ kube::Error::SerdeError(_)) => cause,
            // A stream that breaks or expires is routine. kube resumes it, or lists again.
            _ => return Ok(()),
        };
        if self
            .last
            .is_some_and(|last| last.elapsed() > HEALTHY_PERIOD)
        {
            self.count = 0;
        }
        self.count += 1;
        self.last = Some(tokio::time::Instant::now());

        let is_final = match &cause {
            kube::Error::Api(status) => matches!(status.code, 401 | 403 | 404),
            kube::Error::SerdeError(_) => true,
            _ => false,
        };
        if !is_final && self.count < MAX_FAILED_REQUESTS {
            return Ok(());
        }
        let request = format!("GET {}", kind.collection_path(""));
        Err(match cause {
            kube::Error::Api(status) => ApiError::Status {
                request,
                code: status.code,
                message: status.message,
            },
            other => ApiError::Broken {
                request,
                cause: with_causes(&other),
            },
        })
    }
}

fn api_resource(kind: Kind) -> ApiResource {
    let group_version: GroupVersion = kind
        .api_version()
        .parse()
        .expect("built-in kinds have valid API versions");
    ApiResource::from_gvk(&group_version.with_kind(kind.name()))
}

/// One of the cut-down types that an [`Object`] holds.
trait SlimType: DeserializeOwned + Clone + Debug + Send + Sync + 'static {
    const INTO_OBJECT: fn(Arc<Self>) -> Object;
}

impl SlimType for Node {
    const INTO_OBJECT: fn(Arc<Self>) -> Object = Object::Node;
}

impl SlimType for Pod {
    const INTO_OBJECT: fn(Arc<Self>) -> Object = Object::Pod;
}

impl SlimType for Controller {
    const INTO_OBJECT: fn(Arc<Self>) -> Object = Object::Controller;
}

impl SlimType for ResourceSlice {
    const INTO_OBJECT: fn(Arc<Self>) -> Object = Object::Slice;
}

/// Lets kube watch a slim type. Decoding k8s-openapi's full types would cost far more memory.
#[derive(Debug, Clone)]
struct Watched<T> {
    object: Object,
    /// Holds only the resource version, which kube resumes from.
    meta: ObjectMeta,
    slim_type: PhantomData<T>,
}

impl<'de, T: SlimType> Deserialize<'de> for Watched<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = T::INTO_OBJECT(Arc::new(T::deserialize(deserializer)?));
        let meta = ObjectMeta {
            resource_version: Some(object.meta().resource_version.clone()),
            ..ObjectMeta::default()
        };
        Ok(Self {
            object,
            meta,
            slim_type: PhantomData,
        })
    }
}

impl<T> Resource for Watched<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
