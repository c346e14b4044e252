//! Notices each change to any object in a cluster, and looks past the writes that change nothing.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::cluster::client::discovery::Discovery;
use crate::k8s::content::{content_of, find_changed_field, last_foreign_manager};
use crate::util::error::Result;

/// More writes than this between two polls are taken for a change, without a look at the objects.
const MAX_COMPARED_OBJECTS: usize = 200;
/// How often to poll while settling does not, so that a timeout can say what kept changing.
const BACKGROUND_POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct ChangeTracker {
    /// The revision of each object, by its key in etcd. `None` before the first poll.
    revisions: Option<BTreeMap<String, String>>,
    /// What the objects that have been rewritten hold at those revisions.
    contents: HashMap<String, Value>,
    discovery: Discovery,
    last_poll: Option<Instant>,
    /// Whether a poll has found a change that [`Self::take_change`] has not reported.
    has_news: bool,
    history: BTreeMap<Subject, Writes>,
}

/// An object that is changed, or a collection in which objects come and go.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    /// The key in etcd, such as `configmaps/default/settings` or `pods/default`.
    pub key: String,
    pub is_collection: bool,
}

#[derive(Debug, Clone)]
pub struct Writes {
    /// How many polls have found a change.
    pub count: usize,
    pub last: Instant,
    /// The last field manager that was not a part of the cluster itself.
    pub manager: Option<String>,
    /// A field that the last write changed.
    pub field: Option<String>,
}

impl ChangeTracker {
    /// Whether anything has changed since the last call. The first call always says so.
    pub async fn take_change(&mut self, cluster: &Cluster) -> Result<bool> {
        self.poll(cluster).await?;
        Ok(std::mem::take(&mut self.has_news))
    }

    pub async fn poll_if_due(&mut self, cluster: &Cluster) {
        if self
            .last_poll
            .is_none_or(|last| last.elapsed() >= BACKGROUND_POLL_INTERVAL)
        {
            // Settling polls too, and reports an error that lasts.
            let _ = self.poll(cluster).await;
        }
    }

    pub fn history(&self) -> &BTreeMap<Subject, Writes> {
        &self.history
    }

    /// It changes the tracker only after its last wait, so that it may be cancelled.
    async fn poll(&mut self, cluster: &Cluster) -> Result<()> {
        let mut now = cluster.revisions().await?;
        let Some(before) = &self.revisions else {
            self.revisions = Some(now);
            self.has_news = true;
            return Ok(());
        };
        let keys = now
            .keys()
            .chain(before.keys().filter(|key| !now.contains_key(*key)));
        let written: Vec<String> = keys
            .filter(|key| now.get(*key) != before.get(*key))
            .cloned()
            .collect();
        let is_rewritten: Vec<bool> = written
            .iter()
            .map(|key| now.contains_key(key) && before.contains_key(key))
            .collect();
        let reads = written
            .iter()
            .take(MAX_COMPARED_OBJECTS)
            .map(|key| cluster.read_stored(key, &self.discovery));
        let mut objects = join_all(reads).await.into_iter();

        let started = Instant::now();
        for (key, is_rewritten) in written.into_iter().zip(is_rewritten) {
            // An object that can't be read counts as changed.
            let object = objects.next().and_then(Result::ok).flatten();
            let version = object
                .as_ref()
                .and_then(|own| own["metadata"]["resourceVersion"].as_str());
            if let (Some(revision), Some(version)) = (now.get_mut(&key), version) {
                *revision = version.into();
            }
            self.record_write(key, is_rewritten, object, started);
        }
        self.revisions = Some(now);
        self.last_poll = Some(started);
        Ok(())
    }

    fn record_write(
        &mut self,
        key: String,
        is_rewritten: bool,
        object: Option<Value>,
        poll: Instant,
    ) {
        let manager = object
            .as_ref()
            .and_then(last_foreign_manager)
            .map(String::from);
        let earlier = self.contents.remove(&key);
        let mut field = None;
        if let Some(content) = object.map(content_of) {
            let is_same = earlier.as_ref() == Some(&content);
            field = earlier.and_then(|earlier| find_changed_field(&earlier, &content));
            self.contents.insert(key.clone(), content);
            if is_same {
                return;
            }
        }

        self.has_news = true;
        let subject = match key.rsplit_once('/') {
            Some((collection, _)) if !is_rewritten => Subject {
                key: collection.into(),
                is_collection: true,
            },
            _ => Subject {
                key,
                is_collection: false,
            },
        };
        let writes = self.history.entry(subject).or_insert(Writes {
            count: 1,
            last: poll,
            manager: None,
            field: None,
        });
        writes.count += usize::from(writes.last != poll);
        writes.last = poll;
        writes.manager = manager.or(writes.manager.take());
        writes.field = field;
    }
}
