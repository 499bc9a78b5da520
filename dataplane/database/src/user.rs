//! Who is calling, for `SESSION_USER()`.

use std::sync::Arc;

tokio::task_local! {
    static USER: Arc<str>;
}

/// The statements and transactions that `call` begins belong to this user.
pub async fn as_user<T>(name: Arc<str>, call: impl Future<Output = T>) -> T {
    USER.scope(name, call).await
}

pub(crate) fn current() -> Option<Arc<str>> {
    USER.try_with(Arc::clone).ok()
}
