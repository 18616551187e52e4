package barrier

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"mctl/pkg/guest"
	"mctl/pkg/tasks"
)

func TestOnlyTheReadinessChecksPutAMachineOnTheRoster(t *testing.T) {
	roster := Wait(t.Context(), tasks.Phase{Machines: []string{"web"}}, func(context.Context, string, func(string)) (guest.Ready, error) {
		return guest.Ready{}, nil
	})
	if err := roster.Outcomes().Err(); len(roster.Hosts()) > 0 || !strings.Contains(fmt.Sprint(err), "has not passed the readiness checks") {
		t.Errorf("got %+v", roster)
	}
}

func TestNobodyCanChangeARoster(t *testing.T) {
	ip := netip.MustParseAddr("10.0.0.11")
	roster := Roster{[]guest.Host{{Name: "web", Networks: map[string]netip.Addr{"lan": ip}}}, tasks.Outcomes{{Machine: "web"}}}
	clear(roster.Hosts()[0].Networks)
	clear(roster.Hosts())
	clear(roster.Outcomes())
	if h := roster.Hosts()[0]; h.Name != "web" || h.Networks["lan"] != ip || roster.Outcomes()[0].Machine != "web" {
		t.Errorf("got %+v", roster)
	}
}
