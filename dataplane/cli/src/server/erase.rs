use anyhow::Result;
use toji_server::{erase, open_bucket};

#[derive(clap::Args)]
pub struct Erase {
    /// The instance's bucket and prefix, as s3://bucket/prefix.
    #[arg(long, value_name = "URL")]
    store: String,
}

impl Erase {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> Result<()> {
        erase(open_bucket(&self.store)?).await?;
        println!("{} holds no instance now.", self.store);
        Ok(())
    }
}
