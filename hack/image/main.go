// Command image builds Watchwright's container image with no container engine. It writes an OCI archive, or
// pushes to a registry. Run it through "make image" or "make push", which pin the Go toolchain.
//
// It is a module of its own, so that its dependencies stay out of the product's go.mod.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("image", flag.ContinueOnError)
	root := flags.String("source", "../..", "the git checkout to build")
	image := flags.String("image", "", "the image's name (default for an archive: "+defaultName+")")
	arch := flags.String("arch", "amd64,arm64", "architectures, separated by commas")
	version := flags.String("version", "", "the version to stamp (default: from git describe)")
	archive := flags.String("archive", "", "write an OCI archive to this `file`")
	toRegistry := flags.Bool("push", false, "push to the registry that -image names")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if *toRegistry == (*archive != "") {
		return errors.New("give either -archive or -push")
	}
	// Compiling takes minutes, so all input is checked first.
	tag, err := parseName(*image, *toRegistry)
	if err != nil {
		return err
	}
	architectures, err := parseArchitectures(*arch)
	if err != nil {
		return err
	}
	src, err := readSource(ctx, *root, *version)
	if err != nil {
		return err
	}

	index, err := buildIndex(ctx, src, architectures)
	if err != nil {
		return err
	}
	if *toRegistry {
		err = push(ctx, tag, index)
	} else {
		err = writeArchive(*archive, tag, index)
	}
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(stdout, "%s@%s\n", tag, digest)
	return err
}
