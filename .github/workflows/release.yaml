# Publishes the image, the charts and the wheel of a tag such as v0.2.0. It has been linted, and has never run.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade test needs the first release.
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Check that the tag is the package's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
      - run: make test

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Name the image
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY to the host of the container registry}"
          echo "IMAGE=${REGISTRY}/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - name: Build the wheel, the image and the charts
        run: |
          pip wheel --no-deps --wheel-dir dist .
          docker build --tag "$IMAGE:$VERSION" .
          sed --in-place "s|repository: localhost/berth|repository: $IMAGE|" charts/common/values.yaml
          helm package --destination dist --version "$VERSION" charts/{hub,cluster,agent,scheduler,sizer}
      - name: Push the image and the charts
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE:$VERSION"
          for chart in dist/*.tgz; do helm push "$chart" "oci://$IMAGE/charts"; done
      - name: Make the release
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md dist/*
