exports_files(["study.sbatch", "train.sbatch"])
