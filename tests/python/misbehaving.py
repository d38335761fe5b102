#!/usr/bin/env python
"""A script whose backends can end their worker."""

import os
import time

import torch

import torchlap


def make_study(options):
    if options.flags["broken"]:
        raise OSError("no weights")
    os.chdir(os.environ.get("LOAD_IN", "."))
    x = torch.ones(4)

    def run(workload):
        if workload.params.get("crash", False):
            os.abort()
        if workload.name == "second" and os.path.exists(os.environ.get("HANG", "")):
            print(f"hanging in {os.getpid()}")
            time.sleep(600)
        return x * options.flags["factor"]

    return torchlap.Study("script", options).pipeline(run).workload("first").workload("second")


os.chdir(os.environ.get("WORK_IN", "."))
torchlap.main(make_study, [torchlap.Flag("-f,--factor", 2), torchlap.Flag("--broken", False)])
raise SystemExit("main returned")
