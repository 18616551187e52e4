// Command idle is the init of a container in which nothing boots, and which ignores a shutdown.
package main

import (
	"os"
	"os/signal"
)

func main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals)
	for {
		<-signals
	}
}
