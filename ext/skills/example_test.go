package skills_test

import (
	"context"
	"fmt"
	"log"
	"testing/fstest"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/ext/skills"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func Example() {
	ctx := context.Background()
	s := server.New("handbook", "1.0.0", nil)
	if err := skills.Enable(s, fstest.MapFS{
		"refunds/SKILL.md": {Data: []byte("---\nname: refunds\ndescription: Refund an order.\n---\nSee email.md.\n")},
		"refunds/email.md": {Data: []byte("Your money is on its way.")},
	}, nil); err != nil {
		log.Fatal(err)
	}

	c, err := client.Connect(ctx, &transport.InProcess{Handler: s}, nil)
	if err != nil {
		log.Fatal(err)
	}
	source, err := skills.From(c, "handbook")
	if err != nil {
		log.Fatal(err)
	}
	skill, err := source.Get(ctx, "skill://refunds/SKILL.md")
	if err != nil {
		log.Fatal(err)
	}
	loaded, err := source.Load(ctx, skill)
	if err != nil {
		log.Fatal(err)
	}
	email, err := loaded.ReadFile(ctx, "email.md")
	fmt.Println(skill.Frontmatter.Description(), string(email), err, c.Close())
	// Output: Refund an order. Your money is on its way. <nil> <nil>
}
