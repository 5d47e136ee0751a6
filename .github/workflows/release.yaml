# On a tag such as v0.2.0, publishes the image HOST/OWNER/tgsync and the chart oci://HOST/OWNER/charts/tgsync.
# HOST is the repository variable REGISTRY_HOST.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  HOST: ${{ vars.REGISTRY_HOST }}

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      registry: ${{ steps.names.outputs.registry }}
      version: ${{ steps.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: names
        run: |
          version=$(sed -n 's/^version: //p' deploy/helm/tgsync/Chart.yaml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag must be v$version, as in Chart.yaml and Cargo.toml."
            exit 1
          fi
          if [[ -z $HOST ]]; then
            echo "::error::Set the repository variable REGISTRY_HOST to the registry to publish in."
            exit 1
          fi
          printf 'registry=%s\nversion=%s\n' "$HOST/${GITHUB_REPOSITORY_OWNER,,}" "$version" >> "$GITHUB_OUTPUT"

  test:
    uses: ./.github/workflows/ci.yaml

  image:
    needs: [names, test]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.registry }}/tgsync:${{ needs.names.outputs.version }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --tag "$IMAGE" .
      - run: docker run --rm --read-only --network none "$IMAGE" --version
      - env:
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          docker login "$HOST" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker push "$IMAGE"

  chart:
    needs: [names, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ needs.names.outputs.registry }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Package the chart with the image's name as its default
        run: |
          sed -i -e '/# No image is published/d' -e "s|^  repository: tgsync$|  repository: $REGISTRY/tgsync|" \
            deploy/helm/tgsync/values.yaml
          helm package deploy/helm/tgsync
          helm template "tgsync-$VERSION.tgz" --set clusterName=check | grep -F "$REGISTRY/tgsync:$VERSION"
      - env:
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          docker login "$HOST" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker buildx imagetools create --tag "$REGISTRY/tgsync:$VERSION" "$REGISTRY/tgsync:$VERSION"-{amd64,arm64}
          helm registry login "$HOST" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm push "tgsync-$VERSION.tgz" "oci://$REGISTRY/charts"
