"""The paper's study, its scores, and the files that it leaves."""
