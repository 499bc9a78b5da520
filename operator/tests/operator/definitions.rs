use std::{collections::BTreeMap, fs, path::Path};

#[test]
fn the_committed_definitions_match_the_rust_types() {
    let generated = BTreeMap::from_iter(toji_operator::definitions::files().unwrap());
    for folder in ["../crds", "../charts/toji/templates/crds"] {
        let committed: BTreeMap<_, _> =
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))
                .unwrap()
                .map(Result::unwrap)
                .map(|file| {
                    (
                        file.file_name().into_string().unwrap(),
                        fs::read_to_string(file.path()).unwrap(),
                    )
                })
                .collect();
        assert!(committed == generated, "run `toji-operator crds crds charts/toji/templates/crds`");
    }
}
