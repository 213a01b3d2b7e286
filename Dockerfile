# A node of a cluster. Torch brings its own CUDA libraries, so the host needs only NVIDIA's driver and runtime.
FROM python:3.14-slim-bookworm

# The languages of `ingest pages --ocr tesseract`: --build-arg OCR_LANGUAGES="eng deu"
ARG OCR_LANGUAGES="eng"

# Ray's launcher needs ssh and rsync, Spark's scripts ps, and KubeRay's probes wget.
RUN apt-get update && apt-get install --yes --no-install-recommends \
      openjdk-17-jre-headless openssh-client procps rsync wget \
      tesseract-ocr $(printf 'tesseract-ocr-%s ' $OCR_LANGUAGES) \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/broadsheet
RUN pip install --no-cache-dir --constraint /opt/broadsheet/constraints.txt /opt/broadsheet \
    && /opt/broadsheet/scripts/archive-spark-classes python

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0

# For nodes without internet: --build-arg RECIPES="ads local" --build-arg HF_HUB_OFFLINE=1
ARG RECIPES=""
RUN for recipe in $RECIPES; do broadsheet node fetch "$recipe" || exit; done
ARG HF_HUB_OFFLINE=0
ENV HF_HUB_OFFLINE=$HF_HUB_OFFLINE
